"""A service that answers an uploaded picture with its poses, as JSON.

python examples/http_service.py [PORT]
curl --data-binary @photo.jpg http://127.0.0.1:8000

`application` is plain WSGI, so for real traffic: gunicorn --threads 4 http_service:application
"""

import json
import sys
from wsgiref.simple_server import make_server

import featherpose

MOST_BYTES = 50_000_000
model = featherpose.load()


def answer(request):
    length = request.get("CONTENT_LENGTH") or ""
    if request["REQUEST_METHOD"] != "POST" or not length.isdecimal():
        return "400 Bad Request", {"error": "POST a picture as the body."}
    if int(length) > MOST_BYTES:
        return "413 Content Too Large", {"error": f"The limit is {MOST_BYTES:,} bytes."}
    try:
        return "200 OK", model(request["wsgi.input"].read(int(length))).to_dict()
    except featherpose.FeatherposeError as error:
        return "400 Bad Request", {"error": str(error)}


def application(request, start_response):
    status, body = answer(request)
    start_response(status, [("Content-Type", "application/json")])
    return [json.dumps(body).encode()]


if __name__ == "__main__":
    with make_server(
        "127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8000, application
    ) as server:
        print(f"http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()
