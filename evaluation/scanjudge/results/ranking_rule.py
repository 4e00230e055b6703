"""How a challenge combines its keys: into one weighted key, and into a ranking. Results carry these rules."""

from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, Field

from scanjudge.core.schema import Number, OneOrMore, Positive, Settings

Method = Literal["aggregate-then-rank", "rank-then-aggregate", "test-then-rank", "pooled-ranks", "normalised-sum"]
METHODS = get_args(Method)


def method_name(text: Any) -> Any:
    return text.strip().lower().replace("_", "-") if isinstance(text, str) else text


def _equal_weights(value: Any) -> Any:
    names = [value] if isinstance(value, str) else value
    return dict.fromkeys(map(str, names), 1.0) if isinstance(names, list) else value


class RankingRule(Settings):
    """`metrics` maps keys, or patterns such as `Dice_*`, to the weight of each one's rank.

    `within` names a column of groups.csv: each metric is then ranked in each group, and those ranks are averaged.
    """

    metrics: Annotated[dict[str, Positive], BeforeValidator(_equal_weights), Field(min_length=1)]
    method: Annotated[Method, BeforeValidator(method_name)] = "aggregate-then-rank"
    tie_break: Annotated[list[str], OneOrMore] = []
    within: str | None = None


class WeightedKey(Settings):
    """A key that is `offset` plus the weighted sum of other keys."""

    weights: Annotated[dict[str, Number], Field(min_length=1)]
    offset: Number = 0.0
