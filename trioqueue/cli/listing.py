"""Groups that list their subject when no subcommand is given."""

import click


class ListingGroup(click.Group):
    """A group that runs its `list` command when no other is named."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing and (
            not args or (args[0].startswith("-") and args[0] not in ctx.help_option_names)
        ):
            args = ["list", *args]
        return super().parse_args(ctx, args)
