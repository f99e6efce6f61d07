import os
import random
import shutil
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from otel_runtree.analysis import database, item_files, updating, where
from otel_runtree.analysis.index import Index
from otel_runtree.model.item_parts import ItemWarning, Score
from otel_runtree.model.settings import SettingError
from otel_runtree.pipeline.build import ItemSettings
from tests.analysis.made_items import answer, call, item_of, user, write

CAPTURE = Path(__file__).parents[1] / "corpus/captures/strands"


def ask(paths, condition=lambda index: "1", columns="id", **settings):
    with closing(Index([str(path) for path in paths], ItemSettings(**settings))) as index:
        index.update()
        rows = index.query(f"SELECT {columns} FROM items WHERE {condition(index)} ORDER BY id")
        return [row[0] if len(row) == 1 else row for row in rows]


def index_files():
    return list(Path.home().rglob("*.sqlite"))


@pytest.fixture
def parsed(monkeypatch):
    lines, parse = [], item_files.item_of_line
    monkeypatch.setattr(item_files, "item_of_line", lambda line: lines.append(line) or parse(line))
    return lines


def test_only_what_changed_is_read(tmp_path, parsed):
    write(tmp_path, item_of(id="a"), item_of(id="b"), item_of(id="c"))
    assert ask([tmp_path]) == ask([tmp_path]) == ["a", "b", "c"]
    write(tmp_path, item_of(call("look"), id="b", revision=2))
    (tmp_path / "c.json").unlink()
    assert ask([tmp_path], columns="id, revision") == [("a", 1), ("b", 2)]
    assert len(parsed) == 4


def test_a_file_that_grows_is_read_from_where_it_ended(tmp_path, parsed):
    file, (a, b, c) = tmp_path / "runs.jsonl", (item_of(id=name).to_json() + b"\n" for name in "abc")
    file.write_bytes(a + b[:50])
    with closing(Index([str(file)])) as index:
        index.update()
        assert "last line" in index.problems[0]
        file.write_bytes(a + b)
        index.update()
        assert ([item.id for item in index.items()], index.problems, parsed.count(a)) == (["a", "b"], [], 1)
        file.write_bytes(c + b + b"\n")
        assert [item.id for item in index.items()] == ["b"]
    assert ask([file]) == ["b", "c"]


@pytest.mark.parametrize("seed", range(3))
def test_any_history_of_changes_gives_what_a_fresh_index_gives(tmp_path, seed, monkeypatch):
    monkeypatch.setattr(updating, "_BATCH_ITEMS", 2)
    dice, files = random.Random(seed), {}
    with closing(Index([str(tmp_path)])) as index:
        for step in range(40):
            path = tmp_path / f"{dice.randrange(4)}.jsonl"
            new = [(dice.choice("abcde"), dice.randrange(1000) * 100 + step * 2 + n + 1) for n in range(2)]
            files[path] = dice.choice([[], new, files.get(path, []) + new])
            lines = [
                item_of(call(f"t{revision}x"), id=key, revision=revision).to_json() for key, revision in files[path]
            ]
            path.unlink(missing_ok=True)
            if lines:
                # A line in another form sends the whole file to the general reader.
                path.write_bytes(b"\n".join(lines) + b"\n" + (b" " + lines[0] + b"\n") * (dice.random() < 0.2))
            index.update()
            newest = dict(sorted(pair for pairs in files.values() for pair in pairs))
            assert dict(index.query("SELECT id, revision FROM items")) == newest
            for key, revision in newest.items():
                assert index.item(key).revision == revision
                assert index.query(f"SELECT id FROM items WHERE {index.search([f't{revision}x'])}") == [(key,)]


def test_several_cores_give_the_same_index(tmp_path):
    write(tmp_path, *(item_of(call(f"tool{n}x"), id=f"{n:03}") for n in range(150)))
    (tmp_path / "two.jsonl").write_bytes(b"\n".join(item_of(id=key, revision=2).to_json() for key in ("007", "new")))
    program = """
import sys
from otel_runtree.analysis import index, updating
updating._MIN_FILES_TO_FORK, updating._FILES_PER_TASK = 1, 32
index.Index(sys.argv[1:]).update()
assert "otel_runtree.drivers.offline.workers" in sys.modules
"""
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True)
    forked = ask([tmp_path], columns="id, revision, tools"), ask([tmp_path], lambda index: index.search(["7x"]))
    index_files()[0].unlink()
    assert forked == (ask([tmp_path], columns="id, revision, tools"), [f"{n:03}" for n in range(17, 150, 10)])


def test_traces_and_items_in_one_folder_with_a_bad_file(tmp_path):
    shutil.copytree(CAPTURE, tmp_path / "traces")
    write(tmp_path, item_of(id="x"))
    (tmp_path / "broken.json").write_text('{"schema_version":1,"id":')
    with closing(Index([str(tmp_path)])) as index:
        index.update()
        assert len(list(index.items())) == 2
        assert ["broken.json" in problem for problem in index.problems] == [True]
        shutil.rmtree(tmp_path / "traces")
        (tmp_path / "broken.json").write_text('{"name": "a package"}')
        index.update()
        assert ([item.id for item in index.items()], index.problems) == (["x"], [])


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: b"junk" * 999,
        lambda data: data[:40_000],
        lambda data: data[:16384].ljust(len(data), b"\xa5"),
    ],
)
def test_a_damaged_index_costs_only_time(tmp_path, damage):
    write(tmp_path, item_of(id="a"))
    ask([tmp_path])
    [file] = index_files()
    assert (stat.S_IMODE(file.stat().st_mode), stat.S_IMODE(file.parent.stat().st_mode)) == (0o600, 0o700)
    file.write_bytes(damage(file.read_bytes()))
    assert ask([tmp_path], lambda index: index.where("turns > 0")) == ["a"]


def test_a_deleted_or_unwritable_cache_costs_only_time(tmp_path):
    with closing(Index([write(tmp_path, item_of(id="a"))])) as index:
        index.update()
        shutil.rmtree(Path.home() / ".cache")
        (Path.home() / ".cache").touch()
        write(tmp_path, item_of(id="b"))
        index.update()
        assert [item.id for item in index.items()] == ask([tmp_path]) == ["a", "b"]


def test_redaction_covers_the_list_the_search_and_the_file(tmp_path):
    write(tmp_path, item_of(user("Write to ann@example.com"), answer()))
    assert ask([tmp_path], columns="task", redact_emails=True) == ["Write to [REDACTED:email]"]
    assert ask([tmp_path], lambda index: index.search(["ann@"]), redact_emails=True) == []
    assert b"ann@" not in index_files()[0].read_bytes()
    assert ask([tmp_path], lambda index: index.search(["ann@"])) == ["a"]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["ÉCOLE", "rder"], ["a"]),
        (["ecole", "ÜNE"], ["a"]),
        (["東京"], ["b"]),
        (["4e68"], ["b"]),
        (["run-1"], ["a"]),
        (["price"], ["b"]),
        (["école", "東京"], []),
    ],
)
def test_search_finds_parts_of_words_ids_and_warnings(tmp_path, words, expected):
    b = item_of(user("明日の東京の天気"), answer(), id="b", warnings=[ItemWarning(code="x", message="No price.")])
    b.run_tree[0].span_id = "9f2c51d7a0b34e68"
    write(tmp_path, *(item_of(id=f"0{n}") for n in range(63)), item_of(call("look", "une école")), b)
    assert ask([tmp_path], lambda index: index.search(words)) == expected


@pytest.mark.parametrize(
    "condition",
    [
        "status = 'error' AND cost > 0.5 -- dear failures",
        "signal('repeated_call')",
        "SCORE ('quality') < 0.5",
        "attribute('app.tier') = 'gold' AND task != 'tool(x'",
        "tool('look') AND tag('beta')",
        "version REGEXP '^2\\.' AND duration = 1.5 AND day = '2026-03-01'",
        "EXISTS (SELECT 1 FROM json_each(tools) WHERE value LIKE 'lo%')",
    ],
)
def test_where(tmp_path, condition):
    keys = {"scores": [Score(name="quality", value=0.1)], "attributes": {"app.tier": "gold"}, "tags": ["beta"]}
    keys |= {"version": "2.1", "duration_ms": 1500, "started_at": "2026-03-02T01:00:00+02:00"}
    write(tmp_path, item_of(*[call("look")] * 3, status="error", cost=1, **keys), item_of(id="b"))
    assert ask([tmp_path], lambda index: index.where(condition)) == ["a"]


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("1); DELETE FROM copies; --", "only reads"),
        ("1); ATTACH 'other.db' AS other; --", "only reads"),
        ("load_extension('x')", "only reads"),
        ("(WITH RECURSIVE n(x) AS (SELECT 1 UNION ALL SELECT x FROM n) SELECT count(*) FROM n)", "only reads"),
        ("(SELECT count(*) FROM pragma_database_list)", "cannot use"),
        ("length(zeroblob(900000000))", "too big"),
        ("status = error", "single quotes, and the columns are id, "),
        ("signal('loop')", "repeated_call"),
        ("task REGEXP '('", "regular expression"),
        ("", "syntax"),
    ],
)
def test_where_only_reads_and_names_a_mistake(tmp_path, condition, message):
    write(tmp_path, item_of())
    with pytest.raises(SettingError, match=message):
        ask([tmp_path], lambda index: index.where(condition))
    assert ask([tmp_path]) == ["a"]


def test_a_regular_expression_that_never_ends_is_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(where, "_MAX_SECONDS", 0.05)
    write(tmp_path, item_of(user("a" * 60), answer()))
    with pytest.raises(SettingError, match="took more than"):
        ask([tmp_path], lambda index: index.where("task REGEXP '(a+)+b'"))


def test_a_file_that_is_replaced_but_keeps_its_size_and_time(tmp_path):
    write(tmp_path, item_of(version="1"))
    assert ask([tmp_path], columns="version") == ["1"]
    before = (tmp_path / "a.json").stat()
    # File times are only as fine as the kernel's tick.
    time.sleep(0.02)
    write(tmp_path, item_of(version="2"))
    os.utime(tmp_path / "a.json", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert ask([tmp_path], columns="version") == ["2"]


def test_commands_that_start_at_once_do_not_remove_each_others_index(tmp_path, monkeypatch):
    removed = []
    monkeypatch.setattr(database, "remove", removed.append)
    for attempt in range(3):
        folder = write(tmp_path / str(attempt), item_of())
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(ask, [[folder]] * 4)) == [["a"]] * 4
    assert removed == []


def test_rows_that_were_overwritten_with_zeros_are_noticed(tmp_path):
    write(tmp_path, *(item_of(id=f"{n:02}", version="a marker") for n in range(20)))
    assert ask([tmp_path]) == ask([tmp_path])
    [file] = index_files()
    data = file.read_bytes()
    at = data.index(b"a marker")
    file.write_bytes(data[:at] + bytes(1000) + data[at + 1000 :])
    assert ask([tmp_path], columns="version") == ["a marker"] * 20


def test_search_finds_a_word_whether_or_not_json_has_escaped_its_letters(tmp_path):
    write(tmp_path, item_of(user(r'{"a": "caf\u00e9\u0020noir \ud83d \ud83e \ud83d\ude00"}')))
    for wanted in ("café", "noir", r"caf\u00e9", "😀"):
        assert ask([tmp_path], lambda index, wanted=wanted: index.search([wanted])) == ["a"]


def test_a_growing_list_of_files_keeps_one_index_and_reads_each_file_once(tmp_path, parsed):
    write(tmp_path, *(item_of(id=key) for key in "abcdefgh"))
    for keys in ("abcd", "abcde", "bcdef", "cdefgh"):
        assert ask([tmp_path / f"{key}.json" for key in keys]) == list(keys)
    assert (len(parsed), len(index_files())) == (8, 1)
    assert b"a.json" not in index_files()[0].read_bytes()
    assert len(list(Path.home().rglob("*.lock"))) == 1


def test_a_file_that_is_no_longer_named_has_no_say_and_stays_in_its_folders_index(tmp_path, parsed):
    write(tmp_path, item_of(id="a"), item_of(id="b"), item_of(id="c"))
    (tmp_path / "newer.json").write_bytes(item_of(id="a", revision=2).to_json())
    assert ask([tmp_path]) == ask(sorted(tmp_path.glob("*.json"))) == ["a", "b", "c"]
    parsed.clear()
    assert ask([tmp_path / "a.json", tmp_path / "b.json"], columns="id, revision") == [("a", 1), ("b", 1)]
    assert (ask([tmp_path]), parsed) == (["a", "b", "c"], [])


def test_an_index_that_is_open_or_much_larger_is_not_taken_for_another_list(tmp_path, parsed):
    write(tmp_path, *(item_of(id=key) for key in "abcd"))
    files = sorted(tmp_path.glob("*.json"))
    with closing(Index(list(map(str, files[:3])))) as index:
        index.update()
        assert ask(files[1:]) == ["b", "c", "d"]
        assert [item.id for item in index.items()] == ["a", "b", "c"]
    assert ask(files[1:2]) == ["b"]
    parsed.clear()
    assert (ask(files[:3]), ask(files[1:]), parsed) == (["a", "b", "c"], ["b", "c", "d"], [])


def test_a_loop_over_files_leaves_few_indexes_and_spares_that_of_the_folder(tmp_path, parsed):
    write(tmp_path, *(item_of(id=f"{n:02}") for n in range(12)))
    everything = ask([tmp_path])
    assert [key for file in sorted(tmp_path.glob("*.json")) for key in ask([file])] == everything
    parsed.clear()
    assert (ask([tmp_path]), parsed, len(index_files())) == (everything, [], 1 + database._FILE_LISTS_KEPT)


def test_a_reused_index_reports_the_problems_that_a_new_one_would(tmp_path):
    def problems(*paths, **settings):
        with closing(Index(list(map(str, paths)), ItemSettings(**settings))) as index:
            index.update()
            return index.problems

    write(tmp_path, item_of(id="a"))
    (other := tmp_path / "package.json").write_text('{"name": "a package"}')
    # A file of another kind is a problem only if it is named. An index with a predicate is not cached.
    for named, count in (other, 1), (tmp_path / "a.json", 0), (other, 1):
        assert problems(tmp_path, named) == problems(tmp_path, named, predicate=lambda item: True)
        assert len(problems(tmp_path, named)) == count
