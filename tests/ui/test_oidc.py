"""Logging in through a small OpenID Connect provider on loopback."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
from joserfc import jwt
from joserfc.jwk import RSAKey

from rayflow.settings import Oidc
from tests.support.web import serve_web

KEY, FORGED_KEY = (RSAKey.generate_key(2048, {"kid": "one"}) for _ in range(2))


class Provider(BaseHTTPRequestHandler):
    id_token = None

    def do_GET(self):
        url = f"http://127.0.0.1:{self.server.server_port}"
        ends = {name: f"{url}/{name}" for name in ("authorization_endpoint", "token_endpoint", "jwks_uri")}
        self.answer({"keys": [KEY.as_dict(private=False)]} if "jwks" in self.path else ends | {"issuer": url})

    def do_POST(self):
        assert b"code_verifier" in self.rfile.read(int(self.headers["Content-Length"]))
        self.answer({"access_token": "unused", "token_type": "Bearer", "id_token": Provider.id_token})

    def answer(self, body):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


@pytest.fixture(scope="module")
def web(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with HTTPServer(("127.0.0.1", 0), Provider) as provider:
        threading.Thread(target=provider.serve_forever, daemon=True).start()
        oidc = Oidc(
            issuer=f"http://127.0.0.1:{provider.server_port}",
            client_id="rayflow",
            client_secret="shared",
            roles={"staff": "viewer", "ops": "operator"},
            teams={"ops": "red"},
        )
        with serve_web(home, f"sqlite:///{home / 'db'}", oidc=oidc) as web:
            web.api.post("/api/v2/teams", json={"name": "red"})
            yield web
        provider.shutdown()


def log_in(web, key=KEY, state=None, **claims):
    """The status of the callback, and who the browser is afterwards."""
    with web.stranger() as browser:
        asked = parse_qs(urlsplit(browser.get("/login/oidc?next=/dags").headers["location"]).query)
        usual = {"iss": web.site.backend.settings.oidc.issuer, "aud": "rayflow", "sub": "1", "nonce": asked["nonce"][0]}
        usual |= {"iat": int(time.time()), "exp": int(time.time()) + 60, "preferred_username": "ada", "groups": "staff"}
        Provider.id_token = jwt.encode({"alg": "RS256", "kid": "one"}, usual | claims, key)
        response = browser.get(asked["redirect_uri"][0], params={"code": "c", "state": state or asked["state"][0]})
        token = browser.cookies.get("rayflow_session")
        return response.status_code, token and browser.get(
            "/api/v2/me", headers={"Authorization": f"Bearer {token}"}
        ).json()


def test_groups_set_the_role_and_teams_at_each_login(web):
    ada = {"username": "ada", "may_submit_code": False}

    assert log_in(web, groups=["staff", "ops"]) == (303, ada | {"role": "operator", "teams": ["red"]})
    assert log_in(web) == (303, ada | {"role": "viewer", "teams": []})
    assert log_in(web, groups=[]) == (403, None)
    assert web.api.get("/api/v2/users/ada").status_code == 404


def test_a_claimed_name_never_leads_to_another_account(web):
    _, me = log_in(web, sub="2", preferred_username="admin", email="bo@example.test")

    assert (me["username"], me["role"]) == ("bo@example.test", "viewer")


@pytest.mark.parametrize(
    "wrong",
    [{"key": FORGED_KEY}, {"state": "other"}, {"nonce": "other"}, {"aud": "other"}, {"iss": "other"}, {"exp": 1}],
    ids=lambda wrong: next(iter(wrong)),
)
def test_a_token_that_is_not_for_this_login_is_refused(web, wrong):
    assert log_in(web, **wrong) == (401, None)
