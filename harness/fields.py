"""Interlaced H.264 with a packet for each field, as hardware encoders write it and x264 cannot."""

import re
from fractions import Fraction
from io import BytesIO

import av


def _golomb(*values):
    return "".join(f"{value + 1:b}".zfill(2 * (value + 1).bit_length() - 1) for value in values)


def _bytes(bits):
    bits += "0" * (-len(bits) % 8)
    return int(bits, 2).to_bytes(len(bits) // 8)


def _unit(kind, body):
    return b"\0\0\0\1" + bytes([0x60 | kind]) + re.sub(rb"\0\0(?=[\0-\3])", b"\0\0\3", body)


def _parameter_sets(width, height):
    """ITU-T H.264 7.3.2.1.1, E.1.1 and 7.3.2.2: Main Profile, 50 fields a second, CAVLC."""
    size = _golomb(0, 0, 2, 2) + "0" + _golomb(width // 16 - 1, height // 32 - 1) + "0010"
    timing = f"1 00001 {1:032b} {50:032b} 1 0000".replace(" ", "")
    picture = _golomb(0, 0) + "00" + _golomb(0, 0, 0) + "000" + _golomb(0, 0, 0) + "000"
    return _unit(7, bytes([77, 0, 30]) + _bytes(size + timing + "1")) + _unit(
        8, _bytes(picture + "1")
    )


def _field(luma, place, bottom):
    """One slice of raw (I_PCM) grey macroblocks (7.3.3, 7.3.5). `place` counts from the IDR."""
    idr = not place and not bottom
    bits = _golomb(0, 7, 0) + f"{place:04b}1{bottom}" + (_golomb(0) + "00" if idr else "0") + "1"
    body = b""
    for block in luma.reshape(len(luma) // 16, 16, -1, 16).swapaxes(1, 2).reshape(-1, 256):
        body += _bytes(bits + _golomb(25)) + block.tobytes() + b"\x80" * 128
        bits = ""
    return _unit(5 if idr else 1, body + b"\x80")


def field_coded(frames):
    """The green of RGB frames, as a transport stream with an IDR picture every fifth frame."""
    height, width = frames[0].shape[:2]
    with av.open(file := BytesIO(), "w", "mpegts") as output:
        stream = output.add_mux_stream("h264", 25, width=width, height=height)
        for at in range(2 * len(frames)):
            place, bottom = at // 2 % 5, at % 2
            data = _field(frames[at // 2][bottom::2, :, 1].clip(16, 235), place, bottom)
            packet = av.Packet((b"" if at % 10 else _parameter_sets(width, height)) + data)
            packet.stream, packet.time_base = stream, Fraction(1, 50)
            packet.pts = packet.dts = at
            output.mux(packet)
    return file.getvalue()
