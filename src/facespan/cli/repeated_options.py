"""Detection of a single-valued option that is repeated, whose earlier values Click would drop."""

from collections import defaultdict
from copy import copy

import click


def check_repeated_options(group: click.Group, context: click.Context, args: list[str]) -> None:
    """Reject different values for one option, before or after the command name."""
    values_by_option: dict[str, set[object]] = defaultdict(set)
    remaining_args = _collect_option_values(group, context, args, values_by_option)
    if remaining_args and (command := group.get_command(context, remaining_args[0])):
        _collect_option_values(command, context, remaining_args[1:], values_by_option)
    for name, values in values_by_option.items():
        if len(values) > 1:
            raise click.UsageError(f"{name} takes one value, got {len(values)} different values")


def _collect_option_values(
    command: click.Command,
    parent: click.Context,
    args: list[str],
    values_by_option: dict[str, set[object]],
) -> list[str]:
    """Parse `args` with the single-valued options made repeatable; return the other arguments."""
    parameters = [copy(parameter) for parameter in command.params]
    single_options = [
        option
        for option in parameters
        if isinstance(option, click.Option)
        and not (option.multiple or option.is_flag or option.count)
    ]
    for option in single_options:
        option.multiple = True
    repeatable_command = click.Command(command.name, params=parameters)
    context = click.Context(
        repeatable_command,
        parent,
        resilient_parsing=True,  # the regular parser reports syntax errors
        allow_interspersed_args=command.allow_interspersed_args,
    )
    values, remaining_args, _ = repeatable_command.make_parser(context).parse_args(list(args))
    for option in single_options:
        values_by_option[option.opts[0]].update(values.get(option.name or "", ()))
    return remaining_args
