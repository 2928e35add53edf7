import pytest

from tests.support.web import PASSWORD, serve_web


@pytest.fixture(scope="module")
def web(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with serve_web(home, f"sqlite:///{home / 'db'}") as web:
        yield web


def test_the_login_form_sets_a_guarded_cookie_that_logout_revokes(web):
    with web.stranger() as browser:
        assert browser.get("/dags?q=a").headers["location"] == "/login?next=%2Fdags%3Fq%3Da"
        assert browser.post("/login", data={"username": "admin", "password": "no"}).status_code == 401
        response = browser.post("/login", data={"username": "admin", "password": PASSWORD, "next": "/dags?q=a"})
        cookies = dict(browser.cookies)

        assert response.headers["location"] == "/dags?q=a"
        assert "HttpOnly" in response.headers["set-cookie"] and "SameSite=lax" in response.headers["set-cookie"]
        assert browser.get("/dags").status_code == 200
        assert browser.get("/api/v2/dags").status_code == 401

        browser.post("/logout")
        browser.cookies.update(cookies)
        assert browser.get("/dags").status_code == 303


@pytest.mark.parametrize("target", ["//127.0.0.1:1", "/\\127.0.0.1:1", "http://127.0.0.1:1/", "/a\nb"])
def test_login_never_leads_to_another_site(web, target):
    with web.stranger() as browser:
        response = browser.post("/login", data={"username": "admin", "password": PASSWORD, "next": target})

    assert response.headers["location"] == "/"


@pytest.mark.parametrize("headers", [{"Origin": "http://127.0.0.1:1"}, {"Sec-Fetch-Site": "same-site"}])
def test_a_form_from_another_site_is_refused(web, headers):
    assert web.api.post("/login", data={"username": "admin", "password": PASSWORD}, headers=headers).status_code == 403


@pytest.mark.parametrize(
    ("path", "words"),
    [("/", "Nothing is failing"), ("/dags", "No DAGs yet"), ("/runs", "No runs yet"), ("/assets", "No assets yet")],
)
def test_a_new_installation_says_what_is_missing(web, path, words):
    assert words in web.api.get(path).text
