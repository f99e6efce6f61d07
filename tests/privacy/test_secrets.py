"""What the default rules find, and what they leave. Every key here is assembled from parts and opens nothing."""

import base64
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_runtree.privacy.redact import RedactionSettings, Redactor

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
        "-----BEGIN PUBLIC KEY-----\n" + PEM_LINES[0],
        "write to ada@example.com",
        "the data: 3 rows, metadata:{}",
        "ACGT" * 1000,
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
    ],
)
def test_a_long_run_of_near_misses_is_got_through(unit):
    """A quadratic pattern would take hours here, far past the suite's timeout."""
    text = unit * (500_000 // len(unit))
    assert Redactor(RedactionSettings(redact_emails=True)).text(f"{text}\n{KEYS[0]}").endswith(("key]", "token]"))
