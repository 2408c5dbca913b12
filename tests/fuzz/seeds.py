"""usage: seeds.py FUZZER FOLDER: writes valid inputs for it to start from."""
import json
import base64
import pathlib
import struct
import sys

from harness import ROOT
from tls_peers import authority
from wire import MYSQL_GREETING, MYSQL_OK, mysql_error, mysql_packet, mysql_result, mysql_switch
from wire import AUTHORITY, hello, v1, v2, v2_raw


def message(kind, fields):
    body = b""
    for tag, value in fields.items():
        key = tag << 3 | 2 * isinstance(value, bytes)
        body += bytes([key] if key < 128 else [key & 127 | 128, key >> 7])
        body += bytes([len(value)]) + value if isinstance(value, bytes) else bytes([value])
    return struct.pack("!IB", len(body), kind) + body


HTTP = [b"HTTP/1.1 100 \r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok",
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n"]
RSA_KEY = b"-----BEGIN PUBLIC KEY-----\n%s-----END PUBLIC KEY-----\n" % base64.encodebytes(
    bytes.fromhex("305c300d06092a864886f70d0101010500034b003048024100" + "c1" * 64 + "0203010001"))
MYSQL = [mysql_error(1040), *(MYSQL_GREETING + rest for rest in [
    mysql_error(1045), mysql_switch(b"client_ed25519") + mysql_error(1045),
    mysql_switch(b"mysql_native_password") + MYSQL_OK + mysql_result(b"1"),
    mysql_switch(b"sha256_password") + mysql_packet(b"\1no key") + MYSQL_OK,
    mysql_packet(b"\1\4") + mysql_packet(b"\1" + RSA_KEY) + MYSQL_OK,
    mysql_packet(b"\1\3") + MYSQL_OK + mysql_result(b"0") + mysql_result(b"state", b"4")])]
SEEDS = {
    "address": [b"192.0.2.1:80", b"[fe80::1%1]:80", b"unix:/a", b"unix:@a", b"2001:db8::/32",
                b"192.0.2.0/24", b"::ffff:192.0.2.1", b"1.5s", b"k8s:a/b:c", b"a.example:1"],
    "admin": [json.dumps(line.split()).encode() for line in [
        "status", "ready", "backend web/one weight 5", "backend [::1]:2 drain", "move 0 1 5",
        "backend unix:/a/b enable", "kill " + "0" * 32, "rebalance web 5", "takeover 1",
        "sessions client=192.0.2.0/24 sni=a state=open sort=rate limit=5 worker=1 min_age=1s"]],
    "check_reply": [*HTTP, b"R\0\0\0\x08", b"E\0\0\0\x10SFATAL\0Mno\0\0", b"-ERR opensesame\r\n",
                    b"*5\r\n$5\r\nslave\r\n", b"220 ready\r\n",
                    b"R\0\0\0\x17\0\0\0\x0aSCRAM-SHA-256\0\0R\0\0\0\x16\0\0\0\x0br=a,s=AAAA,i=1",
                    b"R\0\0\0\x0c\0\0\0\x05saltR\0\0\0\x08\0\0\0\0Z\0\0\0\x05I"
                    b"D\0\0\0\x11\0\x01\0\0\0\x07replicaZ\0\0\0\x05I",
                    b"*5\r\n$5\r\nslave\r\n$1\r\na\r\n:1\r\n$7\r\nconnect\r\n:-1\r\n"
                    b"$32\r\nmaster_link_down_since_seconds:1\r\n+PONG\r\n", *MYSQL],
    "client_hello": [hello(), hello("a.example", ["h2", "http/1.1"]),
                     hello("a", ["h2"], record_size=7), struct.pack("!IHH", 8, 1234, 5679)],
    "config": [b"\n".join(line for line in path.read_bytes().splitlines()
                          if not line.strip().startswith(b"#") and b"_file" not in line)
               for path in sorted(ROOT.glob("config/*.conf"))],
    "http_reply": HTTP,
    "pem": [each.both + each.crl() for each in [authority(), authority().issue("a.test", "a://b")]],
    "proxy_header": [v1("192.0.2.1"), v1("2001:db8::2"), b"PROXY UNKNOWN\r\n", v2_raw(0x20, 0, b""),
                     v2("192.0.2.1", [(AUTHORITY, b"a")], True),
                     v2("::ffff:192.0.2.1", [(0xea, b"\0")])],
    "takeover": [message(2, {2: b"[::]:80", 4: b"main", 5: bytes(4)}), message(3, {1: b"web"}),
                 message(4, {1: b"one", 2: b"unix:/a", 3: b"a:1", 7: 1}), message(7, {1: b"main"}),
                 message(8, {1: 1, 9: bytes(6), 13: 1, 15: b"killed", 32: 5, 33: b"x", 48: 6}),
                 message(9, {1: 1, 3: b" sessions=5 closed.killed=1 fast.on=2"}),
                 message(8, {1: 1, 9: bytes(6), 26: 3, 27: 7, 32: 5, 48: 6}),
                 message(8, {1: 1, 19: 2, 32: 5, 41: 7, 42: b"x", 43: b"a\0", 46: 2, 47: 9}),
                 message(13, {1: 1, 2: 1, 3: 99, 4: 64, 5: 0, 8: 5, 9: 6, 10: 7, 11: 8}),
                 message(14, {1: 2, 2: 1, 3: 9, 4: 10})],
}

for number, seed in enumerate(SEEDS[sys.argv[1]]):
    pathlib.Path(sys.argv[2], f"seed-{number}").write_bytes(seed)
