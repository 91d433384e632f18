"""One model call with no tools."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from handrail._core.bounds import check_count
from handrail._core.conversation import Prompt, Reply
from handrail._core.digests import digest
from handrail._core.errors import Invalid
from handrail._core.names import check_name
from handrail._core.values import Codec, codec_for, to_json
from handrail._runtime.asking import ModelWork

if TYPE_CHECKING:
    from handrail._models import ModelLike

DEFAULT_OUTPUT_CAP = 4096


def ask_work(
    name: str,
    prompt: str,
    data: object,
    returns: Any,
    model: ModelLike | Sequence[ModelLike] | None,
    max_output_tokens: int,
) -> ModelWork:
    check_name(name, "A step's name")
    codec = codec_for(returns)
    arguments = to_json(data, f"The data of {name}")
    request = Prompt(
        prompt,
        "" if data is None else data if isinstance(data, str) else arguments,
        schema=None if returns is str else codec.schema,
        max_output_tokens=check_count(max_output_tokens, "max_output_tokens", least=1),
    )
    return ModelWork(
        name,
        request,
        lambda reply: answer_of(reply, codec),
        codec,
        arguments=arguments,
        digest=digest(data),
        models=listed(model),
    )


def answer_of(reply: Reply, codec: Codec) -> str:
    """The reply as JSON of the wanted type, or `Invalid` with what the model should put right."""
    if reply.calls:
        raise Invalid("No tool can be called here.")
    if not reply.text.strip():
        raise Invalid("The answer is empty.")
    if codec.annotation is str:
        return codec.freeze(reply.text.strip(), "The answer")[0]
    return codec.accept(reply.text, "The answer")[0]


def listed(model: ModelLike | Sequence[ModelLike] | None) -> tuple[ModelLike, ...]:
    """A model, or a model and its fallbacks."""
    if model is None:
        return ()
    return tuple(model) if isinstance(model, Sequence) and not isinstance(model, str) else (model,)
