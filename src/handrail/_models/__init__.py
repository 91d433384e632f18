"""Asks models and prices their answers. Importing this room does not import pydantic-ai."""

from handrail._models.catalog import ModelLike, Models, model_name
from handrail._models.endpoint import Endpoint

__all__ = ["Endpoint", "ModelLike", "Models", "model_name"]
