"""demo/grpcapp on gRPC's C core: the same flags and answers."""

import argparse
import functools
import http.server
import json
from concurrent import futures

import grpc
import grpc.experimental

STATUSES = {grpc.StatusCode.PERMISSION_DENIED: 403, grpc.StatusCode.DEADLINE_EXCEEDED: 504}


class AnyMethod(grpc.GenericRpcHandler):
    def __init__(self, name):
        self.name = name

    def service(self, handler_call_details):
        return grpc.unary_unary_rpc_method_handler(self.answer)

    def answer(self, request, context):
        context.send_initial_metadata([("app", self.name)])
        return b""


def serve(name, address):
    server = grpc.server(futures.ThreadPoolExecutor(4), handlers=[AnyMethod(name)], xds=True)
    server.add_secure_port(address, grpc.xds_server_credentials(grpc.insecure_server_credentials()))
    server.start()
    server.wait_for_termination()


@functools.cache
def channel(host):
    fallback = grpc.experimental.insecure_channel_credentials()
    return grpc.secure_channel("xds:///" + host, grpc.xds_channel_credentials(fallback))


class Caller(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        method = "/demo.App/Who" if self.path == "/" else self.path
        metadata = [(name.lower(), value) for name, value in self.headers.items() if name.lower().startswith("x-")]
        try:
            _, call = channel(self.headers["Host"]).unary_unary(method).with_call(b"", metadata=metadata, timeout=20)
            status, body = 200, json.dumps({"App": dict(call.initial_metadata())["app"]})
        except grpc.RpcError as error:
            status, body = STATUSES.get(error.code(), 503), f"{error.code().name}: {error.details()}"
        self.send_response(status)
        self.send_header("Content-Length", str(len(body.encode())))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *args):
        pass


def main():
    parser = argparse.ArgumentParser()
    for flag in ("-name", "-native", "-listen"):
        parser.add_argument(flag)
    flags = parser.parse_args()
    if flags.native:
        serve(flags.name, flags.native)
    host, port = flags.listen.rsplit(":", 1)
    http.server.ThreadingHTTPServer((host, int(port)), Caller).serve_forever()


main()
