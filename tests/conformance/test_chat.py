import json
import re
import shlex
import shutil
from base64 import b64decode
from functools import cache
from unittest.mock import Mock

import planted_builders
import pytest
from common import SMOLLM2
from support import ROOT, edgeproof, gate, load, need, tool, write_params

from edgeproof import EdgeproofError, Engine, Reference, check, hunt, reference
from edgeproof.conformance.chat.conversation import Conversation, turn
from edgeproof.conformance.protocol import CHAT, CHAT_DATE, column_ids, text_column
from edgeproof.llama.source import source_tree
from edgeproof.models.convert import convert
from edgeproof.models.locate import ModelFiles

smol_reference = cache(lambda: Reference(SMOLLM2))
TURNS = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ CONTENT }}<|im_end|>\n{% endfor %}"
HEADER = "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"


def template(folder, content="m.content", before="", after=""):
    path = folder / "template.jinja"
    path.write_text(before + TURNS.replace("CONTENT", content) + HEADER + after, encoding="utf-8")
    return path


def shipped(name):
    return source_tree() / f"models/templates/{name}.jinja"


def causes(candidate, tokenizer, only="roles,edges", **options):
    """Bounded by its generators, not by time, so that a slow machine finds the same."""
    result = hunt(candidate, tokenizer, 600, chat=True, only=only, timeout=60, **options)
    assert result.cases and not result.unexamined
    return {finding.id: finding for finding in result.findings}


def rows(path):
    lines = (line.split(b"\t") for line in path.read_bytes().splitlines() if not line.startswith(b"#"))
    return [(json.loads(b64decode(request)), column_ids(ids)) for request, ids in lines]


@pytest.mark.parametrize("name", [None, "Qwen-Qwen3-0.6B", "meta-llama-Llama-3.2-3B-Instruct"])
def test_the_reference_is_what_transformers_gives(tmp_path, monkeypatch, name):
    from transformers import PreTrainedTokenizerFast

    theirs = PreTrainedTokenizerFast.from_pretrained(
        ModelFiles(SMOLLM2).required("tokenizer_config.json").parent
    )
    reference(SMOLLM2, tmp_path / "a.tsv", chat=True, tools=True, chat_template=name and shipped(name))
    options = {"chat_template": name and shipped(name).read_text()}
    assert theirs.apply_chat_template([turn("user", "")], tokenize=False, **options).count("26 Jul 2024") == 0
    monkeypatch.setattr("transformers.utils.chat_template_utils.datetime", Mock(now=lambda: CHAT_DATE))
    cases = rows(tmp_path / "a.tsv")
    assert len(cases) > 1000 and any("tools" in request for request, _ in cases)
    for request, ids in cases[::7]:
        assert theirs.apply_chat_template(request.pop("messages"), **request, **options)["input_ids"] == ids


def test_conversations_follow_the_seed_and_hold_only_what_was_asked_for(tiny_folder, tmp_path):
    def written(**options):
        reference(tiny_folder, tmp_path / "a.tsv", chat=True, chat_template=template(tmp_path), **options)
        return rows(tmp_path / "a.tsv")

    plain = written()
    assert plain == written() != written(seed=1)
    assert {key for request, _ in plain for key in request} == {"messages", "add_generation_prompt"}
    assert all(request["mood"] == 3 for request, _ in written(variables={"mood": 3}))


def test_a_conversation_that_the_template_rejects_is_skipped(tiny_folder, tmp_path):
    picky = template(tmp_path, before="{{ raise_exception('no system') if messages[0].role == 'system' }}")
    options = ("reference", tiny_folder, "--chat", "--chat-template", picky, "-o", tmp_path / "a.tsv")
    assert "The reference refuses" in edgeproof(*options).stderr
    assert all(request["messages"][0]["role"] != "system" for request, _ in rows(tmp_path / "a.tsv"))
    template(tmp_path, before="{{ raise_exception('never') }}")
    for call in (
        lambda: reference(tiny_folder, tmp_path / "b.tsv", chat=True, chat_template=picky),
        lambda: causes("chatml", tiny_folder, chat_template=picky),
    ):
        with pytest.raises(EdgeproofError, match="refuses every input.*never"):
            call()
    assert not (tmp_path / "b.tsv").exists()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{% if %}", "not valid Jinja"),
        ("{{ ''.__class__.__mro__ }}", "refuses every input"),
        (None, "no chat template"),
    ],
)
def test_a_bad_template_is_named_and_cannot_leave_the_sandbox(tiny_folder, tmp_path, source, message):
    path = source and template(tmp_path, before=source)
    with pytest.raises(EdgeproofError, match=message):
        reference(tiny_folder, tmp_path / "a.tsv", chat=True, chat_template=path)


def test_users_own_conversations(tiny_folder, tmp_path):
    def written(text):
        (tmp_path / "a.jsonl").write_bytes(text.encode())
        options = {"chat": True, "chat_template": template(tmp_path), "corpus": tmp_path / "a.jsonl"}
        reference(tiny_folder, tmp_path / "a.tsv", **options)
        return rows(tmp_path / "a.tsv")

    messages = json.dumps([turn("user", " a\r\n")])
    clean = written(f'{{"messages": {messages}}}\n')
    assert clean[0][0] == {"messages": [turn("user", " a\r\n")], "add_generation_prompt": True}
    assert clean == written(f'\ufeff\r\n{{"Messages": {messages}}}\r\n\r\n') == written(messages)
    bad = {
        "{": "not valid JSON",
        '"a"': "list of messages",
        '[{"content": "a"}]': "'role'",
        "": "no conversations",
    }
    for text, message in (bad | {'[{"role": "user", "content": "\\ud800"}]': "surrogate"}).items():
        with pytest.raises(EdgeproofError, match=message):
            written(text)


def test_hand_written_chatml_has_two_faults_and_both_prompts_are_shown(tmp_path):
    options = (
        "--chat",
        "--tokenizer",
        SMOLLM2,
        "--only",
        "sentences,roles",
        "--json",
        "a.json",
        "-o",
        "a.tsv",
    )
    shown = edgeproof("hunt", "chatml", *options, cwd=tmp_path, status=1).stdout
    found = {finding["id"]: finding for finding in load(tmp_path / "a.json")["findings"]}
    assert set(found) == {"chat-default-system-differs", "chat-think-block-added"}
    assert all(json.loads(each["text"])["messages"] == [turn("user", "a")] for each in found.values())
    assert "SmolLM" in found["chat-default-system-differs"]["cause"]
    # Each finding marks its own difference, and not the other's.
    system, think = ("".join(re.findall("⟦(.*?)⟧", line)) for line in shown.splitlines() if "built:" in line)
    assert system == "." and "<think>\\n\\n</think>" in think and "." not in think
    assert "0 of 2 identical" in edgeproof("check", "chatml", "a.tsv", cwd=tmp_path, status=1).stdout


def test_llama_cpp_builds_smollm2s_prompts_and_a_tsv_without_its_label_needs_the_flag(smol, tmp_path):
    total = reference(SMOLLM2, tmp_path / "a.tsv", chat=True)
    assert check(smol, tmp_path / "a.tsv").identical == total
    (tmp_path / "a.tsv").write_text((tmp_path / "a.tsv").read_text().replace("# task: chat\n", ""))
    assert check(smol, tmp_path / "a.tsv", chat=True).identical == total
    assert check(smol, tmp_path / "a.tsv").identical == 0


def test_llama_cpps_trim_and_float_faults_are_found(tiny, tiny_folder, tmp_path):
    value = "{{ c.function.arguments.value }}"
    calls = "{% for m in messages %}{% for c in m.tool_calls or [] %}" + value + "{% endfor %}{% endfor %}"
    path = template(tmp_path, "m.content | trim", after=calls)
    found = causes(tiny, tiny_folder, "edges,tools", chat_template=path, model_template=path, tools=True)
    assert set(found) == {"chat-trim-ascii-only", "chat-float-format", "chat-literal-format", "unknown-chat"}
    # It prints a list without its brackets and commas.
    assert found["unknown-chat"].actual_prompt.endswith("10.25")
    assert found["chat-float-format"].expected_prompt != found["chat-float-format"].actual_prompt


def test_the_c_api_loses_the_default_system_message_and_some_templates(smol, tiny, tiny_folder, tmp_path):
    assert set(causes(smol, smol_reference(), "roles", builder="c-api")) == {"chat-default-system-missing"}
    (path := tmp_path / "odd.jinja").write_text("{{ messages[0].content }}!")
    found = causes(tiny, tiny_folder, "sentences", chat_template=path, model_template=path, builder="c-api")
    assert "does not recognise" in found["error"].error
    with pytest.raises(EdgeproofError, match="holds no chat template"):
        causes(tiny, tiny_folder, chat_template=path)


def test_our_engine_differs_only_by_keeping_typed_control_tokens_as_text(smol):
    found = causes(smol, smol_reference(), "roles,edges,typed-controls,thinking", builder="engine")
    assert set(found) == {"chat-typed-control-as-text"}


@pytest.mark.parametrize(
    ("source", "ending"),
    [
        ("{{ '' if '<think>' in messages[0].content }}", ""),
        ("<think>\n", "<think>\n\n</think>\n\n"),
    ],
)
def test_the_engine_closes_only_a_think_block_that_the_template_opened(tiny_folder, tmp_path, source, ending):
    folder = shutil.copytree(tiny_folder, tmp_path / "model")
    template(folder, after=source).rename(folder / "chat_template.jinja")
    convert(str(folder), tmp_path / "a.gguf")
    with Engine(tmp_path / "a.gguf", 64) as engine:
        (prompt,) = Reference(folder).decode([engine.prompt_ids([turn("user", "Hi")])])
    assert prompt == "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n" + ending


def test_the_engine_takes_empty_absent_and_listed_content(tiny):
    with Engine(tiny, 64) as engine:
        empty, parts = (
            engine.prompt_ids([turn("user", "")]),
            [{"type": "text", "text": text} for text in "ab"],
        )
        assert empty and engine.prompt_ids([turn("user", None)]) == empty
        assert engine.prompt_ids([turn("user", parts)]) == engine.prompt_ids([turn("user", "ab")])
        for messages in ([], ["a"], [turn("user", [{"type": "image"}])], [turn("user", 7)]):
            with pytest.raises(EdgeproofError):
                engine.prompt_ids(messages)


@pytest.mark.parametrize(
    ("family", "fault", "only"),
    [
        ("chatml", None, "roles,edges,typed-controls"),
        ("chatml", "pieces apart", "edges"),
        ("chatml", "skips empty turns", "edges"),
        ("chatml", "fills placeholders twice", "contents"),
        ("llama3", "BOS twice", "roles"),
        ("llama3", "ends turns with eom", "roles"),
        ("mistral", "space after INST", "roles"),
    ],
)
@pytest.mark.slow
def test_planted_faults_get_their_true_cause_or_none(monkeypatch, family, fault, only):
    monkeypatch.chdir(ROOT / "benchmarks")
    faults = planted_builders.FAULTS[family]
    name = f"python:planted_builders:{family}_{list(faults).index(fault) if fault else 'correct'}"
    expected = [faults[fault].causes or "unknown-chat"] if fault else []
    assert list(causes(name, planted_builders.reference(family), only)) == expected


def test_a_bare_function_is_given_what_it_takes(tiny_folder, tmp_path):
    (tmp_path / "a.tsv").write_bytes(
        b"# task: chat\n"
        + text_column(Conversation.of([turn("user", "ab")], False, mood=7).request)
        + b"\t2,0,7\n"
    )

    def build(conversation, add_generation_prompt, mood):
        return {"input_ids": [len(conversation[0]["content"]), add_generation_prompt, mood]}

    assert check(build, tmp_path / "a.tsv").identical == 1
    assert check(lambda conversation: [len(conversation)], tmp_path / "a.tsv").mismatches[0].actual == [1]
    (tmp_path / "a.tsv").write_text("# task: chat\nYQ==\t1\n")
    with pytest.raises(EdgeproofError, match="line 2: the base64 does not hold JSON"):
        check(build, tmp_path / "a.tsv")


def test_npms_jinja_runs(tmp_path):
    ports = ROOT / "examples/ports"
    need((ports / "node_modules/@huggingface/jinja").exists(), "`npm install` in examples/ports")
    folder = ModelFiles(SMOLLM2).required("tokenizer_config.json").parent
    path = template(tmp_path, "m.content | trim")
    command = shlex.join(map(str, [tool("node"), ports / "huggingface_jinja.mjs", folder, path]))
    assert "chat-trim-javascript" in causes(None, SMOLLM2, "edges", command=command, chat_template=path)


def test_a_study_checks_chat_and_notices_another_template(tiny, tiny_folder, tmp_path):
    (tmp_path / "a.jsonl").write_text(json.dumps([turn("system", "s"), turn("user", "a")]))
    path = template(tmp_path, after="<think>\n\n</think>\n\n\n")
    entry = {"tokenizer": tiny_folder, "model": "chatml", "chat": True, "chat_template": path}
    write_params(tmp_path, checks={"mine": entry | {"corpus": "a.jsonl", "hunt_seconds": 0}})
    edgeproof("run", cwd=tmp_path)
    gate(tmp_path, 0)
    template(tmp_path)
    edgeproof("run", cwd=tmp_path)
    assert "chat-think-block-added" in gate(tmp_path, 1)


def test_known_ids():
    case = Conversation.of([turn("user", "Hi")])
    (answer,) = smol_reference().answers(CHAT, [case])
    assert column_ids(answer)[-9:] == [4093, 198, 26843, 2, 198, 1, 520, 9531, 198]


def test_a_mistyped_role_is_named_with_its_line(tiny_folder, tmp_path, capsys):
    def write(role):
        (tmp_path / "a.jsonl").write_text("\n".join(json.dumps([turn(each, "a")]) for each in ("user", role)))
        options = {"chat": True, "chat_template": template(tmp_path), "corpus": tmp_path / "a.jsonl"}
        return reference(tiny_folder, tmp_path / "a.tsv", **options)

    for role in ("User", "user "):
        with pytest.raises(EdgeproofError, match=f'line 2: the role "{role}" should be "user"'):
            write(role)
    assert write("human") == 2 and 'line 2: the role "human" is none of' in capsys.readouterr().err


def test_a_check_finds_its_tsvs_own_template_or_goes_without_causes(tiny_folder, tmp_path, capsys):
    (tmp_path / "a.jsonl").write_text(json.dumps([turn("system", "s"), turn("user", "a")]))
    path = template(tmp_path, before="{# Only this test has this template. #}")
    reference(tiny_folder, tmp_path / "a.tsv", chat=True, chat_template=path, corpus=tmp_path / "a.jsonl")
    # The same tokenizer, with no template.
    reference(shutil.copytree(tiny_folder, tmp_path / "other"), tmp_path / "b.tsv")
    assert [cause.id for cause in check("chatml", tmp_path / "a.tsv").causes] == ["chat-think-block-added"]
    path.unlink()
    result = check("chatml", tmp_path / "a.tsv")
    assert (result.identical, result.causes) == (0, []) and "Add --chat-template" in capsys.readouterr().err
