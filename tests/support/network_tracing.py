"""Running a program under strace, in a network namespace that has only a loopback device.

That records the system calls of native libraries too, and no attempt can leave the machine.
"""

import re
import shutil
import subprocess

# ONNX Runtime starts its first upload about 10 s after it is imported.
TELEMETRY_DELAY_S = 13
NAMESPACE = [
    "unshare",
    "--map-root-user",
    "--net",
    "sh",
    "-c",
    'ip link set lo up && exec "$@"',
    "-",
]


def find_tracing_obstacle():
    """Return why tracing is impossible here, or None."""
    if not all(map(shutil.which, ("strace", "unshare", "ip"))):
        return "strace, unshare and ip must be on PATH."
    if subprocess.run([*NAMESPACE, "true"], check=False).returncode:
        return "This user cannot create a network namespace."
    return None


def build_tracing_prefix(log_path):
    """Return the arguments to put before a command. Its child processes are traced too."""
    calls = "connect,sendto,sendmsg,sendmmsg"
    return [*NAMESPACE, "strace", "-f", "--seccomp-bpf", "-e", calls, "-o", log_path]


def read_addresses(log_path):
    addresses = re.findall(r'_port=htons\((\d+)\).*?"([\d.:a-f]+)"', log_path.read_text())
    return {(host.removeprefix("::ffff:"), int(port)) for port, host in addresses}


def filter_outbound(addresses):
    """A DNS query counts as outbound even where the resolver listens on loopback."""
    return {(host, port) for host, port in addresses if host != "127.0.0.1" or port == 53}
