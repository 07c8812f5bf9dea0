"""Turn a language model's token deltas into typed events: reasoning, content and tool calls."""

from unspool.events import (
    AnswerDelta,
    ArgumentsDelta,
    CallAborted,
    CallEnd,
    CallStart,
    ChannelDelta,
    Code,
    ContentDelta,
    Diagnostic,
    Event,
    Finish,
    Frame,
    Logprobs,
    Message,
    MessageBuilder,
    ReasoningDelta,
    ReasoningEnd,
    RequestError,
    SourceError,
    Spans,
    Stop,
    TokenDelta,
    ToolCall,
    UnspoolError,
    Usage,
    UsageError,
    ValueBuilder,
    ValueDelta,
    ValueSet,
    collect,
)
from unspool.formats import Format
from unspool.hosted.cleaning import clean_chat
from unspool.http_clients import async_http_client, http_client
from unspool.model.build import pipeline_for, settings_for
from unspool.model.loading import Model, load
from unspool.model.stock_stages import Settings
from unspool.model.turn import Turn, prepare, render, structural_tag
from unspool.prompts.prompt import Prompt
from unspool.recordings import record, replay
from unspool.rollouts.rollout import Rollout
from unspool.rollouts.training import TrainingSample, training_sample
from unspool.runtime.compose import Pipeline, map_events
from unspool.runtime.push import Parser
from unspool.runtime.runner import Stage, Stream
from unspool.stages import Limits
from unspool.tokenizers import load_tokenizer

__all__ = [
    "AnswerDelta",
    "ArgumentsDelta",
    "CallAborted",
    "CallEnd",
    "CallStart",
    "ChannelDelta",
    "Code",
    "ContentDelta",
    "Diagnostic",
    "Event",
    "Finish",
    "Format",
    "Frame",
    "Limits",
    "Logprobs",
    "Message",
    "MessageBuilder",
    "Model",
    "Parser",
    "Pipeline",
    "Prompt",
    "ReasoningDelta",
    "ReasoningEnd",
    "RequestError",
    "Rollout",
    "Settings",
    "SourceError",
    "Spans",
    "Stage",
    "Stop",
    "Stream",
    "TokenDelta",
    "ToolCall",
    "TrainingSample",
    "Turn",
    "UnspoolError",
    "Usage",
    "UsageError",
    "ValueBuilder",
    "ValueDelta",
    "ValueSet",
    "async_http_client",
    "clean_chat",
    "collect",
    "http_client",
    "load",
    "load_tokenizer",
    "map_events",
    "pipeline_for",
    "prepare",
    "record",
    "render",
    "replay",
    "settings_for",
    "structural_tag",
    "training_sample",
]
