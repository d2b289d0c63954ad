package acl

import (
	"fmt"
	"testing"

	"github.com/hashicorp/consul/api"
)

func TestOnlyConsulsOwnWordsAreAVerdict(t *testing.T) {
	type verdict struct{ unknown, denied bool }
	for status, want := range map[api.StatusError]verdict{
		{Code: 403, Body: "ACL not found"}:                                   {unknown: true},
		{Code: 403, Body: "token does not exist: ACL not found"}:             {unknown: true},
		{Code: 403, Body: "rpc error making call: Permission denied: token"}: {denied: true},
		{Code: 403, Body: "Forbidden"}:                                       {},
		{Code: 403, Body: "RBAC: access denied"}:                             {},
		{Code: 403, Body: "\n<html><h1>Permission denied</h1></html>"}:       {},
		{Code: 403}:                        {},
		{Code: 500, Body: "ACL not found"}: {},
	} {
		err := fmt.Errorf("wrapped: %w", status)
		if got := (verdict{IsUnknownToken(err), IsDenied(err)}); got != want {
			t.Errorf("%v gives %+v, want %+v", status, got, want)
		}
	}
}
