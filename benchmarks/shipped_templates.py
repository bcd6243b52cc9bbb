"""Counts the chat templates shipped with llama.cpp for which a prompt builder differs from transformers, by cause.

Each template is hunted with each builder: llama.cpp's Jinja, our engine, llama.cpp's C API and npm's
@huggingface/jinja. The last needs `npm install` in examples/ports. The tokenizer is always SmolLM2's, because the
templates come without their own. So only the rendering is compared.
"""

import shlex
from collections import defaultdict
from pathlib import Path

from common import ROOT, SMOLLM2, argument_parser, figure, size, smollm2

from edgeproof import EdgeproofError, hunt
from edgeproof.llama.source import source_tree
from edgeproof.models.locate import ModelFiles

TEMPLATES = size("*.jinja", short="Qwen-Qwen2.5-7B-Instruct.jinja")
SECONDS = size(30, short=1)
BUILDERS = ("jinja", "engine", "c-api", "npm")
GENERATORS = ["roles", "edges", "thinking", "typed-controls", "contents"]
NOT_COMPARABLE, IDENTICAL = "(cannot be compared)", "(identical)"


def hunt_options(builder: str, template: Path) -> dict:
    with_tools = {"tools": True, "only": [*GENERATORS, "tools"]}
    if builder == "npm":
        tokenizer_folder = ModelFiles(SMOLLM2).required("tokenizer_config.json").parent
        words = ["node", ROOT / "examples/ports/huggingface_jinja.mjs", tokenizer_folder, template]
        return {"command": shlex.join(map(str, words))} | with_tools
    gguf = {"candidate": smollm2(), "builder": builder, "model_template": template}
    if builder == "jinja":
        return gguf | with_tools
    if builder == "engine":
        # With thinking off, the engine closes an open think block, which the template does not.
        return gguf | {"only": GENERATORS, "variables": {"enable_thinking": True}}
    # The C API does not run the template, so it differs in many ways at once. Plain questions are enough to show that.
    return gguf | {"only": ["sentences"]}


def causes_for(builder: str, template: Path) -> list[str]:
    options = hunt_options(builder, template)
    try:
        result = hunt(tokenizer=SMOLLM2, seconds=SECONDS, chat=True, chat_template=template, **options)
    except EdgeproofError as error:
        print(f"{template.stem}: {str(error)[:120]}", flush=True)
        return [NOT_COMPARABLE]
    causes = [finding.id for finding in result.findings]
    counts = f"{result.cases:,} conversations, {result.unexamined} failures not diagnosed"
    print(f"{template.stem}: {counts}", *causes, flush=True)
    for finding in result.findings:
        if finding.stage == "unknown":
            print(
                f"  {finding.count} like {finding.description[:150]} {(finding.error or '')[-150:]}",
                flush=True,
            )
    return causes or [IDENTICAL]


def survey(builder: str) -> None:
    templates = sorted((source_tree() / "models/templates").glob(TEMPLATES))
    by_cause = defaultdict(list)
    for template in templates:
        for cause in causes_for(builder, template):
            by_cause[cause].append(template.stem)
    compared = len(templates) - len(by_cause.get(NOT_COMPARABLE, []))
    if not compared:
        raise RuntimeError(f"No template could be compared with the builder '{builder}'.")
    figure(f"{builder}: {len(by_cause.get(IDENTICAL, []))} of {compared} comparable templates are identical")
    for cause, names in sorted(by_cause.items(), key=lambda entry: -len(entry[1])):
        print(f"       {cause}: {len(names)}: {' '.join(names)}")


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument(
        "builders", nargs="*", metavar="BUILDER", help=f"{', '.join(BUILDERS)} (default: all)"
    )
    builders = parser.parse_args().builders or BUILDERS
    if unknown := set(builders) - set(BUILDERS):
        parser.error(f"there is no builder '{min(unknown)}'. Choose from {', '.join(BUILDERS)}.")
    for builder in builders:
        survey(builder)


if __name__ == "__main__":
    main()
