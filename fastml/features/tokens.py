"""The tokeniser: from the UTF-8 of one text to a 64-bit hash of each token. Saved models rely on these hashes.

A token is a run of word characters, or any other single visible character. The hash consumes eight characters at a
time, each rotated by one more byte. For ASCII that is one 8-byte load of the lower-cased text, so most tokens cost a
few instructions. Only tokens with non-ASCII bytes go through the `Alphabet`, character by character.
"""

from numpy import uint8, uint64

from fastml.features.alphabet import FLAG_BITS, SPACE, WORD_CHAR, Alphabet, read_codes
from fastml.runtime.arrays import Array
from fastml.runtime.jit import ONE, inlined
from fastml.runtime.simd import flag_mask, load_uint64, trailing_zeros

PADDING = 64  # Bytes of scratch that are read past the end of a text.

_EIGHT, _MIX = uint64(8), uint64(0xD6E8FEB86659FD93)
_LOW_BITS, _HIGH_BITS = uint64(0x0101010101010101), uint64(0x8080808080808080)
_MAYBE_WORD_CHAR, _IS_VISIBLE = uint8(1), uint8(2)


@inlined
def read_tokens(
    text: Array, alphabet: Alphabet, lowercase: bool, scratch: Array, codes: Array, tokens: Array
) -> uint64:
    """Write the hashes to `tokens`, and return their number. `scratch` has two rows of bytes."""
    folded, kinds, n_tokens, carry = scratch[0], scratch[1], uint64(0), uint64(0)
    _classify(text, uint8(0x20 * lowercase), folded, kinds)
    for base in range(uint64(0), uint64(len(text)), uint64(64)):
        joining = flag_mask(kinds, base, _MAYBE_WORD_CHAR)
        starts = flag_mask(kinds, base, _IS_VISIBLE) & ~(joining & (joining << ONE | carry))
        carry = joining >> uint64(63)
        while starts:
            start = p = uint64(base) + trailing_zeros(starts)
            starts &= starts - ONE
            bits = seen = uint64(0)
            while True:
                ends = ~load_uint64(kinds, p) & _LOW_BITS
                chunk = load_uint64(folded, p) & ((ends - ONE) & ~ends | uint64(0xFF))
                bits, seen, p = _mixed(bits + chunk), seen | chunk, p + _EIGHT
                if ends or not kinds[p] & _MAYBE_WORD_CHAR:
                    break
            if not seen & _HIGH_BITS:
                tokens[n_tokens] = bits
                n_tokens += ONE
                continue
            stop = p - _EIGHT + trailing_zeros(ends) // _EIGHT
            if start and kinds[start - ONE]:  # A mark may belong to the punctuation before it, so that is read again.
                start, n_tokens = start - ONE, n_tokens - ONE
            n_tokens = _add_tokens(codes, read_codes(text, start, stop, alphabet, codes), tokens, n_tokens)
    return n_tokens


@inlined
def _classify(text: Array, case_bit: uint8, folded: Array, kinds: Array) -> None:
    """Lower-case and classify each byte without branches. Non-ASCII bytes count as word characters until decoded."""
    for p in range(uint64(len(text))):
        byte = text[p]
        is_letter = uint8(uint8(byte | 0x20) - uint8(0x61)) < 26
        may_join = is_letter | (uint8(byte - uint8(0x30)) < 10) | (byte >= 0x80)
        folded[p] = byte | (case_bit if is_letter else uint8(0))
        kinds[p] = uint8(may_join) | (_IS_VISIBLE if (byte > 0x20) & (byte != 0x7F) else uint8(0))
    for p in range(uint64(PADDING)):
        kinds[uint64(len(text)) + p] = 0


@inlined
def _add_tokens(codes: Array, n_codes: uint64, tokens: Array, n_tokens: uint64) -> uint64:
    bits = rotation = uint64(0)
    for p in range(n_codes):
        if codes[p] == SPACE:
            continue
        character = codes[p] >> FLAG_BITS
        bits += character << rotation | character >> ONE >> (uint64(63) - rotation)
        rotation = (rotation + _EIGHT) % uint64(64)
        if not codes[p] & codes[p + ONE] & WORD_CHAR:
            tokens[n_tokens] = _mixed(bits)
            n_tokens, bits, rotation = n_tokens + ONE, uint64(0), uint64(0)
        elif not rotation:
            bits = _mixed(bits)
    return n_tokens


@inlined
def _mixed(bits: uint64) -> uint64:
    product = (bits ^ bits >> uint64(29)) * _MIX
    return product ^ product >> uint64(32)
