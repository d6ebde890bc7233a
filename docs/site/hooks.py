"""The site's API reference: a page for each topic, generated from the docstrings of every public name."""

import re
from contextlib import suppress

import griffe
from mkdocs.structure.files import File

import calibrant
from calibrant import llm

# Each topic has the public names of these packages. A name from any other package fails the build.
TOPICS = {
    "Reports": ("_evaluate", "evaluation"),
    "Measures": ("metrics", "stats"),
    "Reading and loading": ("data", "io", "_base"),
    "Comparisons and gates": ("comparison",),
    "Recalibration": ("recalibration",),
    "Rules and sets": ("selective",),
    "Scans and monitors": ("diagnosis",),
    "Running totals": ("streaming",),
    "Language models": ("llm",),
    "Integrations": ("integrations",),
}
_TOPIC_OF = {package: topic for topic, packages in TOPICS.items() for package in packages}
_INDEX = "<!-- The site lists every name here. -->"


class Docstrings(griffe.Extension):
    """Shows doctests as code, the pages that docstrings name as links, and signatures as a caller sees them."""

    def on_instance(self, *, obj, **_):
        if obj.docstring:
            text = re.sub(r"^>>> .*(\n.+)*", r"```pycon\n\g<0>\n```", obj.docstring.value, flags=re.MULTILINE)
            obj.docstring.value = re.sub(r"docs/([\w-]+\.md)", r"[The manual](../\1)", text)

    def on_function(self, *, func, loader, **_):
        func.parameters = griffe.Parameters(*(each for each in func.parameters if not each.name.startswith("_")))
        for parameter in func.parameters:
            if str(parameter.annotation) == "Any" or parameter.kind is griffe.ParameterKind.var_keyword:
                parameter.annotation = None
            if isinstance(parameter.default, griffe.ExprName):
                with suppress(KeyError, ValueError, griffe.AliasResolutionError):  # Not a constant of ours.
                    constant = loader.modules_collection[parameter.default.canonical_path]
                    parameter.default = constant.value if constant.is_attribute else parameter.default


def _public_names():
    """Each public name as it is imported, and where it is defined."""
    for module in calibrant, llm:
        for name in module.__all__:
            if callable(value := getattr(module, name)):
                yield f"{module.__name__}.{name}", f"{value.__module__}.{name}"
    # The adapters are read without being imported, so that the site builds without their libraries.
    for adapter in griffe.load("calibrant.integrations", search_paths=["src"]).modules.values():
        for member in adapter.members.values():
            if not member.is_alias and not member.is_attribute and member.is_public:
                yield member.path, member.path


def _names_by_topic():
    topics = {topic: {} for topic in TOPICS}
    for name, path in sorted(_public_names(), key=lambda names: names[0].rpartition(".")[2].swapcase()):
        topics[_TOPIC_OF[path.split(".")[1]]][name] = path
    return topics


def _page(topic):
    return f"api/{topic.lower().replace(' ', '-')}.md"


def on_config(config):
    reference = next(section["Reference"] for section in config.nav if "Reference" in section)
    next(entry["Python API"] for entry in reference if "Python API" in entry).extend(map(_page, TOPICS))


def on_files(files, config):
    for topic, names in _names_by_topic().items():
        entries = [
            f"::: {path}\n    options: {{heading: {name}, toc_label: {name.rpartition('.')[2]}}}"
            for name, path in names.items()
        ]
        files.append(File.generated(config, _page(topic), content="\n\n".join([f"# {topic}", *entries])))


def on_page_markdown(markdown, **_):
    if _INDEX not in markdown:
        return markdown
    rows = [
        f"| [{topic}]({_page(topic)}) | "
        + ", ".join(f"[`{name.rpartition('.')[2]}`][{path}]" for name, path in names.items())
        + " |"
        for topic, names in _names_by_topic().items()
    ]
    return markdown.replace(_INDEX, "\n".join(["| Topic | Names |", "| --- | --- |", *rows]))
