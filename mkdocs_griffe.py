"""Help Griffe, which reads the source for the API reference, with two of the package's idioms."""

import griffe


class Fastboost(griffe.Extension):
    def on_attribute_instance(self, *, attr, **_):
        """Show the default of `parameter(default, rule)`, and not the call."""
        if isinstance(attr.value, griffe.ExprCall) and str(attr.value.function) == "parameter":
            attr.value = attr.value.arguments[0]

    def on_alias_instance(self, *, alias, **_):
        """Griffe fails on a function that stands in for an import which it cannot resolve."""
        if alias.target_path.startswith("sklearn.") and alias.name == "with_callbacks":
            alias.parent.del_member(alias.name)
