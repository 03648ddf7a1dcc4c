"""Reads an index that is laid out like PyTorch's: one folder of wheels for each accelerator, called a variant."""

import contextlib
import re
import ssl
from collections.abc import Iterator
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from packaging import tags
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from compilecheck.builds import uv
from compilecheck.errors import NoVerdict
from compilecheck.privacy import without_credentials

if TYPE_CHECKING:
    from pypi_simple import PyPISimple
    from requests import Session

VARIANT = re.compile(r"cpu|cu\d{3}|rocm[\d.]+|xpu")
_CUDA_VARIANTS = {"cu126", "cu128", "cu130", "cu132"}  # tried even if the root page does not list them
_RETRIES = 4  # over about seven seconds


def names_a_variant(url: str) -> bool:
    return bool(VARIANT.fullmatch(url.rpartition("/")[2]))


def variant_of(version: Version) -> str:
    """Empty for a wheel that names no accelerator."""
    found = VARIANT.match(version.local or "")
    return found[0] if found else ""


def cuda_of(variant: str) -> tuple[int, int] | None:
    return (int(variant[2:4]), int(variant[4])) if variant.startswith("cu") else None


def _reach_as_uv_does(session: "Session", url: str) -> None:
    import urllib3
    from requests.utils import get_netrc_auth, should_bypass_proxies

    variables, address = uv.user_variables(), urlsplit(url)
    session.trust_env = False  # or REQUESTS_CA_BUNDLE and the like would outrank what is set here
    session.auth = get_netrc_auth(url)
    trusted = {host.rpartition("//")[2] for host in variables.get("UV_INSECURE_HOST", "").split()}
    bundles = [variables.get(name) for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")]
    if trusted & {address.hostname, address.netloc.rpartition("@")[2]}:
        session.verify = False
        urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)  # the user has asked for this
    else:  # a company's own authority is among the system's
        session.verify = next(filter(None, [*bundles, ssl.get_default_verify_paths().cafile]), True)
    session.cert = variables.get("SSL_CLIENT_CERT")
    if not should_bypass_proxies(url, None):
        for scheme in ("http", "https", "all"):
            if proxy := variables.get(f"{scheme}_proxy") or variables.get(f"{scheme.upper()}_PROXY"):
                session.proxies[scheme] = proxy


@contextlib.contextmanager
def _client(url: str) -> Iterator["PyPISimple"]:
    """A page that the index does not have ends the block quietly."""
    # Imported here, since most commands read no index and these take a while to load.
    import pypi_simple
    import requests
    from requests.adapters import HTTPAdapter
    from urllib3 import Retry

    retry = Retry(_RETRIES, backoff_factor=0.5, status_forcelist=(429, 500, 502, 503, 504), raise_on_status=False)
    with requests.Session() as session:
        _reach_as_uv_does(session, url)
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=retry))
        try:
            yield pypi_simple.PyPISimple(url, session=session)
        except pypi_simple.NoSuchProjectError:
            pass
        except (requests.RequestException, ValueError) as error:
            response = getattr(error, "response", None)
            if response is None or response.status_code not in (403, 404):  # S3 answers 403 for what it lacks
                cause = type(error).__name__ if response is None else f"{response.status_code} {response.reason}"
                raise NoVerdict(
                    f"Cannot read {without_credentials(url)}: {cause}. Check the network, or set --index."
                ) from None


def versions(url: str, project: str = "torch") -> list[Version]:
    """Those with a wheel for this Python and platform, oldest first."""
    supported, found = set(tags.sys_tags()), set()
    with _client(url) as client:
        for package in client.get_project_page(project, timeout=60).packages:
            with contextlib.suppress(InvalidWheelFilename):
                name, version, _, wheel_tags = parse_wheel_filename(package.filename)
                if name == project and wheel_tags & supported and not package.is_yanked:
                    found.add(version)
    return sorted(found)


def by_variant(root: str, cuda: bool) -> dict[str, tuple[str, list[Version]]]:
    """For each CPU or each CUDA variant, its index and its torch versions. The root mixes every accelerator's."""
    at_root = versions(root)
    names = {"cpu"}
    if cuda:
        names = _CUDA_VARIANTS | {variant_of(each) for each in at_root}
        with _client(root) as client:
            names |= {name.strip("/") for name in client.get_index_page(timeout=60).projects}
        names = {name for name in names if VARIANT.fullmatch(name) and (cuda_of(name) or (0, 0)) >= (12, 6)}
    found = {}
    for name in [*sorted(names), ""]:
        if name and (own := [each for each in versions(f"{root}/{name}") if variant_of(each) in (name, "")]):
            found[name] = (f"{root}/{name}", own)
        elif mixed_in := [each for each in at_root if variant_of(each) == name]:
            found[name] = (root, mixed_in)
    return found
