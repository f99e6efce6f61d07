"""What the default rules find, and what they leave. Every key here is assembled from parts and opens nothing."""

import base64
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_runtree.pipeline.privacy.masking import Masker, Rules
from otel_runtree.pipeline.privacy.redact import RedactionSettings, Redactor

RANDOM = "q7Zx0Lm3Vb9Tn2Kd5Rw8Hs1Fj4Gp6Yc0Ue3Ia7Oo9Mz2Xv5Nl8Bt1"
HEX = "0f1e2d3c4b5a69788796a5b4c3d2e1f0"
KEYS = [
    *(prefix + RANDOM for prefix in ("sk-", "sk-proj-", "sk-ant-api03-", "sk-or-v1-", "ghp_", "gho_", "hf_")),
    *(prefix + RANDOM for prefix in ("github_pat_", "glpat-", "pplx-", "nvapi-", "lsv2_pt_")),
    *(prefix + RANDOM for prefix in ("AIza", "ya29.", "xoxb-1-", "sk_live_", "whsec_", "gsk_", "r8_", "xai-")),
    *(prefix + HEX for prefix in ("sk-", "dapi", "shpat_")),
    "sk-" + "a" * 48,
    "AKIA" + RANDOM[:16].upper(),
    f"SG.{RANDOM[:22]}.{RANDOM[:43]}",
]
PEM_LINES = [base64.b64encode(bytes(range(start, start + 48))).decode() for start in (0, 60, 200)]

mask = Redactor(RedactionSettings()).text


def pem(kind="RSA ", end=True):
    return "\n".join(
        [f"-----BEGIN {kind}PRIVATE KEY-----", *PEM_LINES, "Ab3dEf==", *[f"-----END {kind}PRIVATE KEY-----"] * end]
    )


@pytest.mark.parametrize("key", KEYS, ids=lambda key: key[:9])
@pytest.mark.parametrize(
    "around", ["{}", "use {}.", 'f(x="{}")', "K={}&a", "a\\n{}\\n", "%20{}", "\x1b[32m{}", "鍵{}は"]
)
def test_a_well_known_key_is_masked_and_its_surroundings_stay(key, around):
    assert mask(around.format(key)) == around.format("[REDACTED:api_key]")


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("Authorization: Bearer abc123def456.", "Authorization: Bearer [REDACTED:bearer_token]."),
        ("{'authorization': 'bearer hunter'}", "{'authorization': 'bearer [REDACTED:bearer_token]'}"),
        ('\\"Authorization\\": \\"Basic dXNlcjpwYXNz\\"', '\\"Authorization\\": \\"Basic [REDACTED:bearer_token]\\"'),
        (f"Bearer {RANDOM}\\/{RANDOM}== sent", "Bearer [REDACTED:bearer_token] sent"),
        (f"a eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.{RANDOM} b", "a [REDACTED:jwt] b"),
        ("postgres://app:s3cr!t@db:5432/x", "postgres://app:[REDACTED:password]@db:5432/x"),
        (f"aws_secret_access_key = {RANDOM[:20]}/{RANDOM[:19]}", "aws_secret_access_key = [REDACTED:api_key]"),
        (f'{{"x-api-key": "{HEX}"}}', '{"x-api-key": "[REDACTED:api_key]"}'),
        (f"?access_token={HEX}&page=2", "?access_token=[REDACTED:api_key]&page=2"),
        ("sent Bearer abcdefgh.ijklmnop-qrstuvwx twice", "sent Bearer [REDACTED:bearer_token] twice"),
        ("mongodb://app:p@s$w@db/x", "mongodb://app:[REDACTED:password]@db/x"),
        (f"GITHUB_TOKEN={HEX}", "GITHUB_TOKEN=[REDACTED:api_key]"),
        (f"AccountName=a;AccountKey={RANDOM}==;", "AccountName=a;AccountKey=[REDACTED:api_key];"),
        (f"client_secret: {HEX}", "client_secret: [REDACTED:api_key]"),
    ],
)
def test_a_credential_is_known_by_its_context(text, masked):
    assert mask(text) == masked
    assert mask(masked) == masked


PASSWORD_FORMS = [
    *("PASSWORD={}", "export DB_PASSWORD='{}'", "PGPASSWORD={} psql -h db", "  POSTGRES_PASSWORD: {}\n", "DB_PASS={}"),
    *('{{"password": "{}", "user": "ada"}}', "{{'passwd':'{}'}}", 'connect(password="{}")', 'newPassword := "{}"'),
    *("db:\n  password: {}\n  port: 1", "[db]\npassword = {}\n", "spring.datasource.password={}\n", "--password={} -v"),
    *("Server=db;Pwd={};Database=x", "host=db password={} user=ada", "/login?password={}&next=1", "--password {} -v"),
    *("<password>{}</password>", "CREATE USER ada WITH PASSWORD '{}';", "'password' => '{}',", 'password: str = "{}"'),
    *("- name: DB_PASSWORD\n  value: {}\n", 'os.environ["DB_PASSWORD"] = "{}"', "postgres://app:{}@db:5432/x"),
]
KEY_FORMS = [
    *("GH_TOKEN={}", "AZURE_OPENAI_KEY={}", "export ACME_KEY='{}'", 'api_key: str = "{}"', "run --api-key {} -v"),
    *("aws_secret_access_key     = {}\nregion = x", "aws_secret_access_key\t\t{}\n", '"token": "{}"', "--token={}"),
    *(
        'token: Optional[str] = "{}"',
        'getenv("API_KEY", "{}")',
        "ENV API_KEY {}",
        'const apiKey = "{}";',
        "?key={}&q=1",
    ),
    *("Ocp-Apim-Subscription-Key: {}", "secret_key_base: {}", 'api_key=SecretStr("{}")', "PRIVATE-TOKEN: {}"),
]


def assert_masked(form, secret, kind):
    text, masked = form.format(secret), form.format(f"[REDACTED:{kind}]")
    for _ in range(3):
        assert mask(text) == masked == mask(masked)
        text, masked = json.dumps(text), json.dumps(masked)


@pytest.mark.parametrize("form", PASSWORD_FORMS)
def test_a_password_is_masked_in_every_form_and_under_any_escaping(form):
    for password in ("hunter2", "swordfish", "S3cr3t!pa$$", "a/b#c9+Q", "Winter2026!", "12345678"):
        assert_masked(form, password, "password")


@pytest.mark.parametrize("form", KEY_FORMS)
def test_a_key_is_known_by_its_name(form):
    for key in (HEX, RANDOM, f"{RANDOM[:20]}/{RANDOM[20:39]}+=", f"Ab18Q~{RANDOM[:9]}.{RANDOM[9:30]}_-x"):
        assert_masked(form, key, "api_key")


@pytest.mark.parametrize(
    ("form", "secret", "kind"),
    [
        ("SECRET_KEY = '{}'", "django-insecure-k#v(2!x@z$=+w^&m)*_q%r-jd", "api_key"),
        ("client_secret={}&scope=x", f"~{RANDOM[:5]}~{RANDOM[5:30]}", "api_key"),
        ("JWT_SECRET={}", "keyboardcat", "api_key"),
        ('"password": "{}"', "correct horse, battery staple", "password"),
        ("curl 'https://b.example' \\\n  -H 'accept: */*' \\\n  -b '{}' -v", f"theme=dark; sid={HEX}", "cookie"),
        ("SECRET_KEY = '{}'", "+k3$x9@z!q#v0^w&m8=u_2p*e7(", "api_key"),
        ('password = "{}"', "/hunter2", "password"),
        ('{{"password": "{}"}}', ",comma1!", "password"),
        ("PASSWORD={}", "(abc)123", "password"),
        ("postgres://app:{}@db/x", "12/ab#x", "password"),
        ("amqp://app:{}@mq/host", "p@ss/w?rd", "password"),
        ("https://ada:{}@example.com/@team/x", "pa/ss", "password"),
        ("curl -H 'Cookie: {}' x", f"theme=dark; sessionid={HEX}", "cookie"),
        ("Set-Cookie: {}; Path=/; HttpOnly", f"sid={HEX}", "cookie"),
        ('{{"cookie": "{}"}}', f"sid={HEX}", "cookie"),
        ("https://hooks.slack.com/services/{} is it", f"T01234567/B01234567/{RANDOM[:24]}", "webhook"),
        ("https://discord.com/api/webhooks/{}", f"123456789012/{RANDOM}", "webhook"),
        ("https://b.example/o?X-Amz-Expires=60&X-Amz-Signature={}&x=1", HEX * 2, "signed_url"),
        ("https://b.example/o?sv=2024&sig={}", f"{RANDOM[:40]}%2B%3D", "signed_url"),
    ],
)
def test_other_credentials_are_masked_whole(form, secret, kind):
    assert_masked(form, secret, kind)


@pytest.mark.parametrize("password", ["Swordfish", "two words", "get(x)", "a'b\"c"])
def test_the_value_of_a_password_attribute_is_masked_whatever_it_looks_like(password):
    masker = Masker(Rules(secrets=True, emails=False, patterns=(), redactor=None))
    masked = masker.attributes({"db.password": password, "input": json.dumps({"password": password})})
    assert masked == {"db.password": "[REDACTED:password]", "input": '{"password": "[REDACTED:password]"}'}


@pytest.mark.parametrize("kind", ["", "RSA ", "EC ", "OPENSSH ", "ENCRYPTED "])
def test_a_private_key_is_masked_whole(kind):
    assert mask(f"a\n{pem(kind)}\nb") == "a\n[REDACTED:private_key]\nb"
    assert mask(json.dumps({"key": pem(kind)})) == '{"key": "[REDACTED:private_key]"}'


@pytest.mark.parametrize("written", [str, json.dumps, lambda text: text.replace("\n", "\n    12\t")])
def test_a_private_key_whose_end_was_cut_off_is_masked(written):
    masked = mask(written(pem(end=False) + "\nThe file goes on, as you see."))
    assert not any(line[:12] in masked or line[-12:] in masked for line in PEM_LINES)
    assert "The file goes on" in masked


@pytest.mark.parametrize(
    "text",
    [
        "the bearer of bad news holds bearer securities",
        "Use Bearer authentication: Authorization: Bearer $TOKEN or Bearer <token>",
        "pip install sk-learn-classification-report",
        f"task-{HEX} and risk-assessment-framework-overview",
        f"commit {HEX}{HEX[:8]} in 01a2ae33-b8a8-76b5-b88d-2e11087dcb4c",
        'api_key=os.environ["OPENAI_API_KEY"], max_tokens=4096',
        "postgres://app:$DB_PASSWORD@db/x",
        f"next_page_token={HEX}",
        "https://example.com:8443/a@b and git@example.com:team/repo.git",
        "postgres://db:5432/x?user=ada@work ssh://git:22/a.git@v1 amqp://mq.example:5672/a@b https://api:80/a@b",
        'PASSWORD=(one two)\npassword = (char*)buffer;\nask("Password: ", hidden, "x")',
        """body = '{"password": ' + dumps(word) + '}'""",
        "-----BEGIN PUBLIC KEY-----\n" + PEM_LINES[0],
        "write to ada@example.com",
        "the data: 3 rows, metadata:{}",
        "ACGT" * 1000,
        "access_token = create_oauth2_access_token(user)",
        "api_key = settings.oauth2_provider_api_key\nsecret = base64.b64decode(blob)",
        "uses: docker://alpine:3.19@sha256:" + HEX * 2,
        'a = "-----BEGIN PRIVATE KEY-----"\nbody = wrap(key, 64)\nb = "-----END PRIVATE KEY-----"',
        "def login(user, password: str, token: Optional[str] = None, passwd=None):",
        "connect(user=user, password=password)\nself.password = new\nf(password=pw, x=1)",
        'password = getpass("Password: ")\nurl = "?password=" + quote(word) + "&a"',
        'PASSWORD=$DB_PASSWORD PASSWORD="${X}" password: "{{ vault }}" PASSWORD=\nPASSWORD=<password>',
        ":param password: the password of the user\nUse --password to give it, or --token TOKEN.",
        '{"password": {"type": "string"}, "has_password": true, "password": null, "pass": "yes"}',
        "user, password = auth\nkey: ed25519.Ed25519PrivateKey\nf({password:e,rawPassword:t,signed:n})",
        "q.filter_by(access_token=token_string).first(); secret = ok ? customSecret : state->extSecret;",
        "PWD=/home/ada OLDPWD=/ cat: /etc/passwd: Permission denied",
        f'CACHE_KEY={HEX} "key": "{HEX}" public_key="{HEX}" eos_token="<|endoftext|>"',
        'API_KEY = "your-api-key-here"; API_KEY_NAME = "X-Api-Key"; api_key = "OPENAI_API_KEY"',
        "cookie = response.headers.get(name)\nCookie: a recipe\nfile://C:/Users/ada@work/x",
    ],
    ids=lambda text: text[:20],
)
def test_ordinary_text_is_left_alone(text):
    assert mask(text) == text


@given(st.text(), st.sampled_from(KEYS), st.text(), st.integers(0, 3))
def test_a_key_is_found_among_any_text_under_any_escaping(before, key, after, layers):
    text = f"{before} {key} {after}"
    for _ in range(layers):
        text = json.dumps(text)
    assert key[-12:] not in mask(text)


@pytest.mark.slow
@pytest.mark.parametrize(
    "unit",
    [
        *(
            "a",
            "\\",
            " ",
            "sk-",
            "eyJ-",
            "+eyJaaaaaaaa.",
            "SG.",
            "bearer ",
            "bearer .",
            "://a:",
            "apikey=",
            "a@",
            "a.@",
        ),
        *("-----BEGIN PRIVATE KEY-----", "data:a/b;c", "data:,%", "/9j/", "secret:a", "authorization: basic "),
        *("password=f(", "password: ", "secret=' ", "token=(", "pwd\x1f", "cookie: a=b;", "?sig=", "token:\x1f "),
    ],
)
def test_a_long_run_of_near_misses_is_got_through(unit):
    """A quadratic pattern would take hours here, far past the suite's timeout."""
    text = unit * (500_000 // len(unit))
    assert Redactor(RedactionSettings(redact_emails=True)).text(f"{text}\n{KEYS[0]}").endswith(("key]", "token]"))
