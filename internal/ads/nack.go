package ads

import (
	"fmt"
	"strings"
)

// A NACK has no field for what was refused or why, so these functions read Envoy's message.

// nackNames reports whether the message names a listener or cluster as refused.
func nackNames(reason, name string) bool { return strings.Contains(reason, name+":") }

// Refuses reports whether the client has rejected one listener or cluster by name.
func (s Sync) Refuses(name string) bool {
	return s.State == Rejected && name != "" && nackNames(s.Message, name)
}

// nackSaysCannotBind reports whether Envoy could not bind a listener's address.
func nackSaysCannotBind(reason string) bool { return strings.Contains(reason, "cannot bind") }

// nackSaysPortBusy reports whether a listener was refused for its port, in Envoy's words or the kernel's.
func nackSaysPortBusy(reason string) bool {
	return nackSaysCannotBind(reason) || strings.Contains(reason, "Address already in use")
}

// shortReason cuts the message to a length that is safe to keep and to log.
func shortReason(reason string) string { return fmt.Sprintf("%.2000s", strings.TrimSpace(reason)) }
