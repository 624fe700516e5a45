"""Takes OTLP over gRPC's own server, and passes each request on to a receiver of OTLP over HTTP."""

import argparse
import http.client
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

PATHS = {
    "trace.v1.TraceService": "/v1/traces",
    "metrics.v1.MetricsService": "/v1/metrics",
    "logs.v1.LogsService": "/v1/logs",
}

parser = argparse.ArgumentParser()
parser.add_argument("receiver")
parser.add_argument("--tls", nargs=2, type=Path, metavar=("KEY", "CERTIFICATE"))
parser.add_argument("--no-compression", action="store_true")
parser.add_argument("--refuse", action="store_true")
args = parser.parse_args()


def handler(service: str, path: str) -> grpc.GenericRpcHandler:
    def export(body: bytes, context: grpc.ServicerContext) -> bytes:
        if args.refuse:
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "hidden")
        headers = {**dict(context.invocation_metadata()), "content-length": str(len(body))}
        receiver = http.client.HTTPConnection(args.receiver.removeprefix("http://"))
        receiver.request("POST", path, body, headers)
        return receiver.getresponse().read()

    methods = {"Export": grpc.unary_unary_rpc_method_handler(export)}
    return grpc.method_handlers_generic_handler(f"opentelemetry.proto.collector.{service}", methods)


options = [("grpc.compression_enabled_algorithms_bitset", 1)] if args.no_compression else []
handlers = [handler(service, path) for service, path in PATHS.items()]
server = grpc.server(ThreadPoolExecutor(), handlers, options=options)
if args.tls:
    identity = tuple(path.read_bytes() for path in args.tls)
    port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([identity]))
else:
    port = server.add_insecure_port("127.0.0.1:0")
server.start()
print(f"127.0.0.1:{port}", flush=True)
sys.stdin.read()
server.stop(None)
