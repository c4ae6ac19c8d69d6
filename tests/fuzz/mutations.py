"""Ways to damage a seed, which is a list of messages."""

import re

# Where lengths, counts and length-encoded integers change their meaning.
_EDGES = [0, 1, 2, 3, 4, 8, 0x7F, 0x80, 250, 251, 252, 253, 254, 255, 256, 0xFFFF, 0xFFFFFF]
_EDGES += [2**31 - 1, 2**31, 2**32 - 8, 2**32 - 5, 2**32 - 1, 2**63 - 1, 2**63, 2**64 - 1]
_WORDS = [b"", b"null", b"[]", b"{}", b'""', b"()", b"-1", b"1e999", b"9" * 18, b"9" * 5000]
_TOKEN = re.compile(rb'"\w*"|\w+|\S')


def _bytes_changed(random, data, other):
    at = random.randrange(len(data))
    end = at + random.choice([1, 1, 2, 4, random.randint(1, 40)])
    match random.randrange(9):
        case 0:
            return data[:at]
        case 1:
            return data[:at] + data[end:]
        case 2:
            return data[:at] + data[at:end] * random.choice([2, 2, 3, 50, 3000]) + data[end:]
        case 3:
            piece = other[random.randint(0, len(other)) :][: end - at]
        case 4:
            piece = bytes([data[at] ^ 1 << random.randrange(8)])
        case 5:
            piece = bytes([(data[at] + random.randint(-4, 4)) % 256])
        case 6:
            piece = random.randbytes(end - at)
        case _:
            width, order = random.choice([1, 1, 2, 4, 8]), random.choice(["little", "big"])
            piece = (random.choice(_EDGES) % 256**width).to_bytes(width, order)
    return data[:at] + piece + data[at + len(piece) :]


def _token_changed(random, data, other):
    """Keeps SQL and JSON well enough formed to get past their tokenizers."""
    tokens = list(_TOKEN.finditer(data))
    if not tokens:
        return other
    token, word = random.choice(tokens), random.choice(_TOKEN.findall(other) or _WORDS)
    new = random.choice([word, word, word + b" " + token[0], random.choice(_WORDS)])
    return data[: token.start()] + new + data[token.end() :]


def damaged(random, messages, others, text):
    """`others` lend their bytes."""
    messages = list(messages)
    for _ in range(random.choice([1, 1, 1, 2, 4])):
        index, other = random.randrange(len(messages)), random.choice(others)
        chance = random.random()
        if chance < 0.03 and len(messages) > 1:
            del messages[index]
        elif chance < 0.06 or not messages[index]:
            messages.insert(index, random.choice([other, *messages]))
        else:
            change = _token_changed if text and chance < 0.7 else _bytes_changed
            messages[index] = change(random, messages[index], other)[:200_000]
    return messages
