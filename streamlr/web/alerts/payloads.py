"""Build the body of a post in the format that the webhook's URL calls for."""

import html
import re
from typing import Any

import httpx

from streamlr.client import EventEntry

# The path identifies a service, since its hosts vary by region and release channel.
_DISCORD_PATH = re.compile(r"/api(/v\d+)?/webhooks/\d{17,20}/[\w-]+/?")
_TEAMS_PATH = re.compile(r".*/workflows/.+/paths/invoke|/webhookb2/.+")
_DISCORD_MARKUP = re.compile(r"[][\\*_~`|<>#@-]|:(?=\S)")
_DISCORD_MAX_LENGTH = 2000


def build_request(url: httpx.URL, entry: EventEntry) -> tuple[httpx.URL, dict[str, Any]]:
    """Return the URL and the JSON body that post `entry` to the webhook at `url`.

    No service may interpret the text as markup, since it holds the names of keys and columns.
    """
    text = f"{entry.name}: {entry.event.message}"
    if _DISCORD_PATH.fullmatch(url.path):
        content = _DISCORD_MARKUP.sub(r"\\\g<0>", text)[:_DISCORD_MAX_LENGTH]
        # Without `wait`, Discord reports success even for a message that it did not save.
        url = url.copy_set_param("wait", "true")
        return url, {"content": content, "allowed_mentions": {"parse": []}}
    body = {"id": f"{entry.model}/{entry.id}", "model": entry.model}
    body |= entry.event.model_dump(mode="json")
    # Slack reads <!channel> and <url|words> as markup even without mrkdwn.
    slack_fields = {"text": html.escape(text, quote=False), "mrkdwn": False}
    teams_fields = _build_teams_fields(text) if _TEAMS_PATH.fullmatch(url.path) else {}
    return url, body | slack_fields | teams_fields


def _build_teams_fields(text: str) -> dict[str, Any]:
    """Wrap `text` in an Adaptive Card. A RichTextBlock, unlike a TextBlock, has no Markdown."""
    block = {"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": text}]}
    card = {"type": "AdaptiveCard", "version": "1.2", "body": [block]}
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "content": card}
    return {"type": "message", "attachments": [attachment]}
