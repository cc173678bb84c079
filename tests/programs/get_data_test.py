"""scripts/get-data, in a copy of the tree whose only mirrors are on a loopback server."""

import hashlib
import io
import tarfile
import threading
import unittest
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from program import ProgramTest, run

FILES = {"a.gz": b"first file", "b.gz": b"second file"}


class Mirrors(BaseHTTPRequestHandler):
    """/good/ has every file. /wrong/, /cut/ and /missing/ spoil the second."""

    def do_GET(self):
        self.server.requests.append(self.path)
        _, mirror, name = self.path.split("/")
        fault = mirror if name == "b.gz" else "good"
        if fault == "missing":
            self.send_error(404)
            return
        body = FILES[name].upper() if fault == "wrong" else self.server.files[name]
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:3] if fault == "cut" else body)

    def log_message(self, *_):
        pass


class GetDataTest(ProgramTest):
    def setUp(self):
        super().setUp()
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Mirrors)
        self.server.requests = []
        self.server.files = dict(FILES)
        threading.Thread(target=self.server.serve_forever, args=[0.01]).start()
        self.addCleanup(self.server.server_close)
        self.addCleanup(self.server.shutdown)
        self.base = f"http://127.0.0.1:{self.server.server_port}"
        self.downloads = self.folder / "data/downloads"
        self.copy("scripts/get-data", "scripts/setup.sh")
        sums = [f"{hashlib.sha256(body).hexdigest()}  {name}\n" for name, body in FILES.items()]
        self.write("data/sources/toy.sha256", "".join(sums))
        mirrors = [f"{self.base}/{mirror}/\n" for mirror in ["missing", "cut", "wrong", "good"]]
        self.write("data/sources/toy.mirrors", "".join(mirrors))

    def get(self, *arguments):
        return run(self.folder / "scripts/get-data", *arguments, env={"no_proxy": "*"})

    def assert_complete(self):
        self.assertEqual([path.name for path in self.downloads.iterdir()], ["toy"])
        self.assertEqual({path.name: path.read_bytes() for path in (self.downloads / "toy").iterdir()}, FILES)

    def test_it_tries_mirrors_until_one_is_right(self):
        self.output_of(self.get("toy"))
        self.assert_complete()

    def test_a_failure_leaves_nothing_behind(self):
        for mirror in ["missing", "cut", "wrong"]:
            with self.subTest(mirror=mirror):
                result = self.get("toy", "--from", f"{self.base}/{mirror}")
                self.assertEqual(result.returncode, 1)
                self.assertIn("no mirror gave a good copy of b.gz", result.stderr)
                self.assertEqual(list(self.downloads.iterdir()), [])

    def test_it_fetches_only_what_is_missing_or_damaged(self):
        arguments = ["toy", "--from", f"{self.base}/good"]
        self.output_of(self.get(*arguments))
        self.output_of(self.get(*arguments))
        self.write("data/downloads/toy/b.gz", "damaged")
        self.output_of(self.get(*arguments))
        self.assertEqual(self.server.requests, ["/good/a.gz", "/good/b.gz", "/good/b.gz"])
        self.assert_complete()

    def test_it_unpacks_an_archive_and_restores_its_files(self):
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w:gz") as archive:
            archive.add(self.write("original", "pixels"), "batches/one.bin")
        body = self.server.files["set.tar.gz"] = packed.getvalue()
        self.write("data/sources/toy.sha256", f"{hashlib.sha256(body).hexdigest()}  set.tar.gz\n")
        unpacked = self.downloads / "toy/batches/one.bin"
        for _ in range(2):
            self.output_of(self.get("toy", "--from", f"{self.base}/good"))
            self.assertEqual(unpacked.read_text(), "pixels")
            unpacked.write_text("damaged")
        self.assertEqual(self.server.requests, ["/good/set.tar.gz"])
        self.assertEqual([path.name for path in self.downloads.iterdir()], ["toy"])

    def test_bad_arguments_fetch_nothing(self):
        self.assert_one_line_error(self.get("imagenet"), "imagenet")
        self.assert_one_line_error(self.get("toy", "--from"), "--from")
        self.assertIn("one of: toy", self.get().stderr)
        self.assertEqual(self.server.requests, [])


if __name__ == "__main__":
    unittest.main()
