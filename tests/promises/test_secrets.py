"""A key goes only to the host that it is for, and a run that is shared gives nothing away."""

import base64

import pytest
from endpoints import prompt_of, write_pairs, write_source

import crossvqa
from crossvqa import InputError
from crossvqa.chat import addresses

KEY = "sk-only-for-openai"
BINDINGS = ["Generation.include_images = False", "Generation.max_question_share = 1.0"]


def as_writer(body):
    return write_pairs("cat")(prompt_of(body))


def keys_at(server):
    return {headers["Authorization"] for headers in server.headers}


@pytest.fixture
def sources(tmp_path, serve, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("FIRST", "first-key")
    monkeypatch.setenv("SECOND", "second-key")
    source = write_source(tmp_path / "a", 4)
    for n in (4, 5):
        (source / f"{n}.png").write_bytes(
            (write_source(tmp_path / "more", 6) / f"{n}.png").read_bytes()
        )
    (source / "train.csv").write_text("image,question,answer\n4.png,What is it?,ox\n5.png,What?,ox")
    return {"a": source}


def test_openais_key_and_headers_go_to_no_other_host(serve, sources, monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", f"org-{KEY}")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"Authorization: {KEY}\nX-Proxy-Key: {KEY}")
    model, judge = serve(lambda _: "kitten"), serve(lambda _: "yes")
    options = dict(model="openai:m", base_url=model.url, judge="openai:j", judge_url=judge.url)
    crossvqa.diagnose(sources=sources, **options)
    assert model.headers and judge.headers
    assert KEY not in "".join(map(str, model.headers + judge.headers))


@pytest.mark.parametrize(
    ("url", "gets_key"),
    [
        (None, True),
        ("https://eu.api.openai.com/v1", True),
        ("http://api.openai.com/v1", False),
        ("https://api.openai.com.example.org/v1", False),
        ("https://api.openai.com@example.org/v1", False),
        ("https://myapi.openai.com/v1", False),
    ],
)
def test_only_openais_own_addresses_get_its_key(sources, url, gets_key):
    assert addresses.find_key("openai:m", url, None) == (KEY if gets_key else None)


def test_each_host_gets_the_key_that_is_named_for_it(serve, sources, monkeypatch):
    model, judge = serve(lambda _: "kitten"), serve(lambda _: "yes")
    options = dict(sources=sources, model="openai:m", judge="openai:j", judge_url=judge.url)
    crossvqa.diagnose(**options, base_url=model.url, api_key_env="FIRST")
    assert (keys_at(model), keys_at(judge)) == ({"Bearer first-key"}, {"Bearer none"})
    model.headers.clear(), judge.headers.clear()
    monkeypatch.setenv("OPENAI_BASE_URL", model.url)
    own = dict(api_key_env="SECOND", max_tokens=7, system="Be fair.", extra_body={"top_k": 1})
    crossvqa.diagnose(**options, judge_settings=own)
    assert (keys_at(model), keys_at(judge)) == ({f"Bearer {KEY}"}, {"Bearer second-key"})
    last = judge.bodies[-1]
    assert (last["max_tokens"], last["messages"][0]["content"], last["top_k"]) == (7, "Be fair.", 1)
    assert not model.bodies[-1].keys() & {"max_tokens", "top_k"}


def test_a_writer_and_its_checker_have_their_own_settings(serve, sources, cli, tmp_path):
    writer, checker = serve(as_writer), serve(as_writer)
    status, _, errors = cli(
        *("run", f"--source=a={sources['a']}", f"--out={tmp_path / 'run'}", "--writer=openai:w"),
        *(f"--base_url={writer.url}", "--api_key_env=FIRST", "--checker=openai:c"),
        '--writer_settings={"max_tokens": 900}',
        f'--checker_settings={{"base_url": "{checker.url}", "api_key_env": "SECOND"}}',
    )
    assert status == 0, errors
    assert (keys_at(writer), keys_at(checker)) == ({"Bearer first-key"}, {"Bearer second-key"})
    assert {(body["model"], body["max_tokens"]) for body in writer.bodies} == {("w", 900)}
    assert all(body["model"] == "c" and body["max_tokens"] != 900 for body in checker.bodies)
    with pytest.raises(InputError, match=f"openai:c at {checker.url}"):
        crossvqa.generate(tmp_path / "run", sources, tmp_path / "new", base_url=writer.url)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(api_key_env="sk-123"), "the name of an environment variable"),
        (dict(api_key_env="UNSET_123"), "is not set"),
        (dict(base_url="ann:123@localhost/v1"), "must start with http"),
        (dict(judge_settings={"api_key": "123"}), "has no 'api_key'; it takes"),
        (dict(judge_settings={"max_tokens": "123"}), "max_tokens cannot be str"),
    ],
)
def test_a_bad_setting_is_named_and_not_repeated(serve, sources, options, message):
    with pytest.raises(InputError, match=message) as raised:
        crossvqa.diagnose(sources=sources, model="openai:m", **{"base_url": serve().url} | options)
    assert "123" not in str(raised.value)


def test_a_wrong_key_stops_at_once_and_is_not_shown(serve, sources):
    server = serve(lambda _: (401, {"error": {"message": "bad key first-key"}}))
    options = dict(sources=sources, model="openai:m", base_url=server.url, concurrency=1)
    with pytest.raises(InputError, match=r"401: bad key \[key\]$"):
        crossvqa.diagnose(**options, api_key_env="FIRST")
    assert len(server.bodies) == 1
    with pytest.raises(InputError, match="No key was sent; `api_key_env`"):
        crossvqa.diagnose(**options)


def test_a_stored_address_is_not_called_unasked(serve, sources, tmp_path):
    theirs, mine, run = serve(as_writer), serve(as_writer), tmp_path / "run"
    crossvqa.run(sources, run, writer="openai:m", base_url=theirs.url, gin_bindings=BINDINGS)
    theirs.bodies.clear()
    commands = [
        lambda **more: crossvqa.export_splits(run, "train", tmp_path / "train", **more),
        lambda **more: crossvqa.generate(run, sources, tmp_path / "new", **more),
    ]
    for command in commands:
        with pytest.raises(InputError, match=f"at {theirs.url}.*never called unasked"):
            command()
    with open(run / "config.gin", "a") as config:
        config.write("settings.Generation.api_key_env = 'FIRST'\n")
    assert all(command(base_url=mine.url) for command in commands)
    assert not theirs.bodies and keys_at(mine) == {"Bearer none"}


def test_a_password_is_sent_and_not_stored(serve, sources, tmp_path):
    server, run = serve(as_writer), tmp_path / "run"
    url = server.url.replace("//", "//ann:hunter2@")
    crossvqa.run(sources, run, writer="openai:m", base_url=url, gin_bindings=BINDINGS)
    crossvqa.diagnose(run, model="openai:m", base_url=url, home="a")
    assert keys_at(server) == {f"Basic {base64.b64encode(b'ann:hunter2').decode()}"}
    files = [file for file in run.rglob("*") if file.is_file()]
    assert [
        f for f in files if b"hunter2" in f.read_bytes() or KEY.encode() in f.read_bytes()
    ] == []


def test_a_report_and_a_card_name_no_folder(serve, sources, tmp_path):
    def answer(images, questions):
        if "thing 1" in questions[0]:
            raise FileNotFoundError(f"{tmp_path}/my weights/shard.bin")
        return ["cat"] * len(images)

    answer.batch_size, server, run = 1, serve(as_writer), tmp_path / "run"
    spec = f"openai:{tmp_path}/checkpoint"  # vLLM serves a folder under its path.
    crossvqa.run(sources, run, writer=spec, base_url=server.url, gin_bindings=BINDINGS)
    crossvqa.export_splits(run, "parquet", tmp_path / "out")
    (sources["a"] / "0.png").unlink()
    crossvqa.diagnose(run, model=answer, home="a")
    crossvqa.diagnose(run, model=spec, base_url=server.url, home="a")
    crossvqa.study("fidelity", run, models=[spec], base_url=server.url)
    crossvqa.write_report(run)
    page = (run / "report.html").read_text()
    assert all(name in page for name in ("shard.bin", "0.png", "openai:checkpoint"))
    shared = [run / "report.html", *run.glob("report/*"), *tmp_path.glob("out/**/README.md")]
    assert [file.name for file in shared if tmp_path.name.encode() in file.read_bytes()] == []
