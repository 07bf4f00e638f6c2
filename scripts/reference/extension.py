"""A Griffe extension that documents streamlr's members as their callers see them."""

import griffe


class PublicMembers(griffe.Extension):
    def on_function_instance(self, *, func, **_):
        """Show that a client's method returns a T, not the `RedisOperation[T]` that it runs."""
        if str(func.returns).startswith("RedisOperation["):
            func.returns = func.returns.slice

    def on_attribute_instance(self, *, attr, **_):
        """Show the default and the description of a pydantic field, not the call that sets them."""
        call = attr.value
        if not isinstance(call, griffe.ExprCall):
            return
        keywords = {a.name: a.value for a in call.arguments if isinstance(a, griffe.ExprKeyword)}
        first = next((a for a in call.arguments if not isinstance(a, griffe.ExprKeyword)), None)
        match str(call.function):
            case "Field":
                attr.value, description = first, keywords.get("description")
            case "optional_field":
                attr.value, description = "None", first
            case _:
                attr.value = description = None
        if description and not attr.docstring:
            text = str(description).removeprefix("f")[1:-1]
            attr.docstring = griffe.Docstring(f"{text[0].upper()}{text[1:]}.", parent=attr)
