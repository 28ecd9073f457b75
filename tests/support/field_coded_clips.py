"""Interlaced H.264 with each field coded as a picture of its own, as AVCHD camcorders write it.

x264 cannot encode that, so the bitstream is assembled here from uncompressed macroblocks.
"""

import re
from fractions import Fraction

import av
from support.numbered_clips import draw_number

KEYFRAME_INTERVAL = 10


def encode_exp_golomb(*values):
    return "".join(f"{value + 1:b}".zfill(2 * (value + 1).bit_length() - 1) for value in values)


def pack_bits(bits):
    bits += "0" * (-len(bits) % 8)
    return int(bits, 2).to_bytes(len(bits) // 8)


def build_nal_unit(unit_type, payload):
    escaped = re.sub(rb"\0\0(?=[\0-\3])", b"\0\0\3", payload)
    return b"\0\0\0\1" + bytes([0x60 | unit_type]) + escaped


def build_parameter_sets():
    """Main profile, 128x64, 25 frames a second, 8-bit frame numbers, `frame_mbs_only_flag` 0."""
    size = encode_exp_golomb(0, 4, 2, 1) + "0" + encode_exp_golomb(7, 1) + "0010"
    timing = f"100001{1:032b}{50:032b}10000"
    sequence = build_nal_unit(7, b"\x4d\x00\x1e" + pack_bits(size + timing + "1"))
    return sequence + build_nal_unit(8, pack_bits("1100111000111000" + "1"))


def build_field(number, is_bottom):
    frame_number = number % KEYFRAME_INTERVAL
    is_keyframe = not (frame_number or is_bottom)
    bits = encode_exp_golomb(0, 7, 0) + f"{frame_number:08b}1{is_bottom}"
    bits += (encode_exp_golomb(number % 4) + "00" if is_keyframe else "0") + "1"
    luma, payload = draw_number(number)[is_bottom::2, :, 0], b""
    for block in luma.reshape(2, 16, 8, 16).swapaxes(1, 2).reshape(16, 256):
        payload += pack_bits(bits + encode_exp_golomb(25)) + block.tobytes() + b"\x80" * 128
        bits = ""
    unit = build_nal_unit(5 if is_keyframe else 1, payload + b"\x80")
    return build_parameter_sets() * is_keyframe + unit


def write_field_coded_clip(path, frame_count, fields_per_packet):
    with av.open(str(path), "w") as container:
        stream = container.add_mux_stream("h264", 25, width=128, height=64)
        for first_field in range(0, 2 * frame_count, fields_per_packet):
            indices = range(first_field, first_field + fields_per_packet)
            packet = av.Packet(b"".join(build_field(*divmod(index, 2)) for index in indices))
            packet.stream, packet.time_base = stream, Fraction(1, 50)
            packet.pts = packet.dts = first_field
            packet.is_keyframe = not first_field % (2 * KEYFRAME_INTERVAL)
            container.mux(packet)
    return path
