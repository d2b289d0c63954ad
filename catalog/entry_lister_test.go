package catalog

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/consul/api"
)

func TestOnlyAnEntryThatChangedIsDecodedAgain(t *testing.T) {
	var answers atomic.Int64
	agent := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		const entry = `{"Kind": "service-intentions", "Name": %q, "Sources": [{"Name": "web", "Action": %q}]}`
		action := []string{"allow", "deny"}[answers.Add(1)-1]
		fmt.Fprintf(w, "["+entry+","+entry+"]", "api", "allow", "db", action)
	}))
	defer agent.Close()
	client, err := api.NewClient(&api.Config{Address: agent.URL, HttpClient: agent.Client()})
	if err != nil {
		t.Fatal(err)
	}
	lister := entryLister{client: client, kind: api.ServiceIntentions}
	var lists [2][]api.ConfigEntry
	for i := range lists {
		if lists[i], _, err = lister.list(nil); err != nil {
			t.Fatal(err)
		}
	}
	db := lists[1][1].(*api.ServiceIntentionsConfigEntry)
	if lists[0][0] != lists[1][0] || db.Sources[0].Action != api.IntentionActionDeny || len(lister.last) != 2 {
		t.Errorf("got %+v and then %+v, and %d entries are kept", lists[0], lists[1], len(lister.last))
	}
}
