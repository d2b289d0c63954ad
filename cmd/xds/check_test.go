package main

import (
	"crypto/tls"
	"crypto/x509"
	"testing"
	"time"

	"github.com/xds/xds/internal/diagnose"
)

func TestACertificateOutsideItsDatesFailsTheCheck(t *testing.T) {
	for start, want := range map[time.Duration]diagnose.Result{
		-3 * time.Hour: diagnose.Broken,
		-time.Hour:     diagnose.OK,
		time.Hour:      diagnose.Broken,
	} {
		from := time.Now().Add(start)
		leaf := &x509.Certificate{NotBefore: from, NotAfter: from.Add(2 * time.Hour)}
		step := checkCertificate("it", &tls.Config{Certificates: []tls.Certificate{{Leaf: leaf}}}, nil)
		if step.Result != want {
			t.Errorf("got %+v, want %s", step, want)
		}
	}
}
