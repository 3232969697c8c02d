"""Compiles a one-line Jinja template of a YAML file."""

from collections.abc import Sequence

from jinja2 import Environment, StrictUndefined, Template, TemplateSyntaxError, meta, nodes

from daybook.core.formatting import quote_value

_ENVIRONMENT = Environment(undefined=StrictUndefined)


def compile_template(text: str, extra_names: Sequence[str]) -> tuple[Template, set[str]]:
    """Return the template and the variables that it uses, which must be `tenant` or `extra_names`. Raise ValueError."""
    try:
        tree = _ENVIRONMENT.parse(text)
        names = meta.find_undeclared_variables(tree)
        template = _ENVIRONMENT.from_string(text)
    except TemplateSyntaxError as error:
        raise ValueError(f"{str(error.message).rstrip('.')}. Correct the template.") from None
    # Without loops and macros, rendering is fast enough for a worker's main thread.
    if not all(isinstance(node, nodes.Output) for node in tree.body):
        raise ValueError("{% %} statements are not allowed here. Use an expression, as in {{ a if b else c }}.")
    if unknown_names := sorted(names - {"tenant", *extra_names}):
        choices = " or ".join(f"{{{{ {name} }}}}" for name in ("tenant.<column>", *extra_names))
        raise ValueError(f"{quote_value(unknown_names[0])} is not defined here. Write {choices}.")
    return template, names
