"""A PEP 503 index on loopback, laid out like PyTorch's nightly index."""

import datetime
import functools
import hashlib
import http.server
import ssl
import subprocess
import threading
import urllib.parse
import zipfile
from pathlib import Path


def nightly(days_ago, local="cpu"):
    return f"2.99.0.dev{datetime.date.today() - datetime.timedelta(days_ago):%Y%m%d}+{local}"


@functools.cache
def digest(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


class Handler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        if self.server.asked.count(self.path) <= self.server.refusals:
            self.send_error(503)
        else:
            super().do_GET()

    def translate_path(self, path):
        return super().translate_path(urllib.parse.urlsplit(path).path)  # so that it can be its own proxy

    def end_headers(self):
        # As real indexes say. uv trusts its copy of such a wheel without asking again.
        is_page = self.path.endswith("/")
        self.send_header("Cache-Control", "no-cache,no-store" if is_page else "max-age=365000000, immutable, public")
        super().end_headers()

    def log_message(self, *args):
        pass


class PackageIndex:
    def __init__(self, root):
        self.root = Path(root)
        self.root.mkdir(exist_ok=True)
        self.server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=root))
        self.server.asked, self.server.refusals = [], 0  # how often each path is answered with a 503 at first
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        # Closing waits for the next poll.
        threading.Thread(target=self.server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()

    def switch_to_https(self, folder):
        """Returns the certificate of the made-up authority that vouches for the server."""
        authority, own = folder / "authority.pem", folder / "server.pem"
        make = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        as_authority = ["-subj", "/CN=authority", "-addext", "keyUsage=keyCertSign"]
        as_server = ["-subj", "/CN=server", "-CA", authority, "-CAkey", f"{authority}.key"]
        as_server += ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
        for path, options in ((authority, as_authority), (own, as_server)):
            subprocess.run([*make, *options, "-out", path, "-keyout", f"{path}.key"], check=True, capture_output=True)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(own, f"{own}.key")
        self.server.socket = context.wrap_socket(self.server.socket, server_side=True)
        self.url = self.url.replace("http:", "https:")
        return authority

    def close(self):
        self.server.shutdown()
        self.server.server_close()

    def add(self, variant, name, version, files, requires=(), python="py3"):
        """`files` maps a name in the wheel to its text, or to a path to copy."""
        folder = self.root / variant / name
        folder.mkdir(parents=True, exist_ok=True)
        stem = f"{name.replace('-', '_')}-{version}"
        info = f"{stem}.dist-info"
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        files = files | {
            f"{info}/METADATA": metadata + "".join(f"Requires-Dist: {each}\n" for each in requires),
            f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {python}-none-any\n",
        }
        files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
        with zipfile.ZipFile(folder / f"{stem}-{python}-none-any.whl", "w") as wheel:
            for path, content in files.items():
                wheel.write(content, path) if isinstance(content, Path) else wheel.writestr(path, content)
        wheels = (each.name for each in folder.glob("*.whl"))
        links = (f'<a href="{urllib.parse.quote(each)}#sha256={digest(folder / each)}">{each}</a>' for each in wheels)
        (folder / "index.html").write_text(f"<html><body>{''.join(links)}</body></html>")

    def add_torch(self, version, code=None, variant="cpu", commit="0", requires=(), cuda=None, python="py3"):
        files = {
            "torch/version.py": f"__version__ = {version!r}\ncuda = {cuda!r}\ngit_version = {commit * 40!r}\n",
            "torch/__init__.py": code or "from torch.version import __version__",
        }
        self.add(variant, "torch", version, files, requires, python)
