package harness

import (
	"encoding/binary"
	"fmt"
	"strings"
)

// What a WasmPlugin does with each request's headers, or each chunk that a client sends over TCP.
const (
	// WasmMarks adds the request header "x-wasm: x-wasm" if there are headers, and logs "x-wasm" as a warning.
	WasmMarks = "\x41\x00\x41\x00\x41\x06\x41\x00\x41\x06\x10\x00\x1a" + "\x41\x03\x41\x00\x41\x06\x10\x01\x1a"
	// WasmCrashes is the instruction "unreachable".
	WasmCrashes = "\x00"
)

// WasmPlugin assembles the smallest Proxy-Wasm module that runs some instructions.
func WasmPlugin(instructions string) string {
	sized := func(text string) string { return string(binary.AppendUvarint(nil, uint64(len(text)))) + text }
	section := func(id byte, items ...string) string {
		return string([]byte{id}) + sized(string([]byte{byte(len(items))})+strings.Join(items, ""))
	}
	takes := func(count int) string { return "\x60" + sized(strings.Repeat("\x7f", count)) + "\x01\x7f" }
	const returnsZero = "\x41\x00\x0b"
	return "\x00asm\x01\x00\x00\x00" +
		section(1, takes(5), takes(3), takes(1), "\x60\x00\x00") +
		section(2, sized("env")+sized("proxy_add_header_map_value")+"\x00\x00", sized("env")+sized("proxy_log")+"\x00\x01") +
		section(3, "\x03", "\x02", "\x01") +
		section(5, "\x00\x01") +
		section(7,
			sized("memory")+"\x02\x00",
			sized("proxy_abi_version_0_2_0")+"\x00\x02",
			sized("malloc")+"\x00\x03",
			sized("proxy_on_request_headers")+"\x00\x04",
			sized("proxy_on_downstream_data")+"\x00\x04") +
		section(10, sized("\x00\x0b"), sized("\x00"+returnsZero), sized("\x00"+instructions+returnsZero)) +
		section(11, "\x00"+returnsZero+sized("x-wasm"))
}

// EarlyWasm returns the field of a bootstrap that docs/extensions.md gives for Envoy 1.36, which can crash when its
// first plugin arrives later. For any other Envoy it returns nothing.
func EarlyWasm(t T) string {
	t.Helper()
	if !strings.Contains(Host{}.Run(t, Command("envoy", "--version")), "/1.36.") {
		return ""
	}
	const field = `bootstrap_extensions: [{name: envoy.bootstrap.wasm, typed_config: {` +
		`"@type": type.googleapis.com/envoy.extensions.wasm.v3.WasmService, ` +
		`singleton: true, config: {vm_config: {code: {local: {filename: %q}}}}}}]`
	return fmt.Sprintf(field, WriteFile(t, "early.wasm", WasmPlugin("")))
}
