"""Small real images, and requests that hold them."""

import base64
import struct
import zlib


def png(width=1):
    """A grey strip, as a data URL. Its width tells it from others."""

    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, 1, 8, 0, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(b"\0" + b"\x80" * width, 0))
    data = b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"")
    return "data:image/png;base64," + base64.b64encode(data).decode()


def image(url):
    return {"type": "image_url", "image_url": {"url": url}}


def asking(*parts):
    return {"messages": [{"role": "user", "content": list(parts)}]}


def screenshots(*urls):
    """An agent's history, with a call and its result for each image."""
    messages = [{"role": "user", "content": "Look."}]
    for i, url in enumerate(urls):
        call = {"id": f"c{i}", "type": "function", "function": {"name": "look", "arguments": "{}"}}
        messages.append({"role": "assistant", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": f"c{i}", "content": ["Seen:", image(url)]})
    return {"messages": messages}
