"""Start real nodes on a private ROS domain, and exchange messages with them."""

from __future__ import annotations

import copy
import fcntl
import itertools
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import rclpy
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rcl_interfaces.srv import GetParameters, ListParameters, SetParameters
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import CompressedImage, Image
from std_srvs.srv import Trigger

from ball_detector.io.topics import get_stamp_ns
from ball_detector.ros.conversions import to_byte_array
from ball_detector.ros.transport import get_loopback_environment
from support import encode

ROOT = Path(__file__).resolve().parents[2]
STOP_TIMEOUT_S = 8
_DOMAIN_IDS = range(5, 50)  # the demo uses the ids from 50 up
_SHUFFLED_DOMAIN_IDS = itertools.cycle(random.sample(_DOMAIN_IDS, len(_DOMAIN_IDS)))


def _reserve_domain() -> tuple[int, int]:
    """Return an unused domain id, and the descriptor of the lock file that reserves it."""
    for domain_id in itertools.islice(_SHUFFLED_DOMAIN_IDS, len(_DOMAIN_IDS)):
        lock_path = f"{tempfile.gettempdir()}/ball_detector_{os.getuid()}_{domain_id}.lock"
        lock_fd = os.open(lock_path, os.O_CREAT | os.O_RDONLY, 0o600)
        try:
            fcntl.flock(lock_fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(lock_fd)
        else:
            return domain_id, lock_fd
    raise RuntimeError(f"every ROS domain id in {_DOMAIN_IDS} is locked by another test")


class Process(subprocess.Popen):
    """A child process whose stdout and stderr are written to `log_path`."""

    def __init__(self, command: list[str], log_path: Path, **popen_options: Any) -> None:
        self._log_path = log_path
        with log_path.open("w") as log_file:
            super().__init__(
                command,
                stdout=log_file,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                **popen_options,
            )

    @property
    def output(self) -> str:
        """The stdout and stderr so far."""
        return self._log_path.read_text(errors="replace")

    def get_cpu_seconds(self) -> float:
        """Return the CPU time of all threads."""
        stat_paths = Path(f"/proc/{self.pid}/task").glob("*/schedstat")
        return sum(int(path.read_text().split()[0]) for path in stat_paths) / 1e9

    def get_resident_megabytes(self) -> float:
        """Return the resident set size."""
        page_count = int(Path(f"/proc/{self.pid}/statm").read_text().split()[1])
        return page_count * os.sysconf("SC_PAGE_SIZE") / 1e6

    def count_page_faults(self) -> int:
        """Return the number of minor page faults."""
        return int(Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()[7])

    def stop(self) -> None:
        """Send SIGINT to the process group, and SIGKILL after `STOP_TIMEOUT_S`."""
        for signal_number in (signal.SIGINT, signal.SIGKILL):
            if self.poll() is None:
                os.killpg(self.pid, signal_number)
                try:
                    self.wait(STOP_TIMEOUT_S)
                except subprocess.TimeoutExpired:
                    continue


class RosHarness:
    """One node in this process, and the child processes on its domain."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        domain_id, self._lock_fd = _reserve_domain()
        os.environ.update(get_loopback_environment(domain_id))
        self._context = rclpy.Context()
        rclpy.init(
            args=[],
            context=self._context,
            domain_id=domain_id,
            signal_handler_options=rclpy.SignalHandlerOptions.NO,
        )
        self.node = rclpy.create_node("ros_harness", context=self._context)
        self._executor = SingleThreadedExecutor(context=self._context)
        self._executor.add_node(self.node)
        self._processes: list[Process] = []
        self._clients: dict[str, Any] = {}

    def __enter__(self) -> RosHarness:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._processes:
            process.stop()
        self._executor.shutdown()
        self.node.destroy_node()
        self._context.try_shutdown()
        os.close(self._lock_fd)

    def start_process(
        self, *command: str, environment: Mapping[str, str] | None = None, **popen_options: Any
    ) -> Process:
        """Start `command`, with `environment` added to that of this process."""
        variables = {**os.environ, "ROS_HOME": str(self.directory / "ros"), **(environment or {})}
        log_path = self.directory / f"{len(self._processes)}.log"
        popen_options.setdefault("cwd", self.directory)
        process = Process(list(command), log_path, env=variables, **popen_options)
        self._processes.append(process)
        return process

    def start_node(
        self,
        executable: str,
        *ros_args: str,
        environment: Mapping[str, str] | None = None,
        **parameters: Any,
    ) -> Process:
        """Start one of the package's nodes."""
        command = [sys.executable, "-m", "ball_detector.ros", executable, "--ros-args", *ros_args]
        for name, value in parameters.items():
            command += ["-p", f"{name}:={value}"]
        return self.start_process(*command, environment=environment)

    def run_calibration_node(
        self, *ros_args: str, expected_exit_code: int = 0, **parameters: Any
    ) -> str:
        """Run the calibration node until it exits, and return its output."""
        node = self.start_node("calibration_node", *ros_args, **parameters)
        assert self.wait_for_exit(node) == expected_exit_code, node.output
        assert "Traceback" not in node.output, node.output
        return node.output

    def wait_until(self, condition: Callable[[], Any], timeout_s: float = 120) -> Any:
        """Spin until `condition` returns a truthy value, and return it. Raise TimeoutError."""
        deadline_s = time.monotonic() + timeout_s
        while not (value := condition()):
            if (remaining_s := deadline_s - time.monotonic()) <= 0:
                logs = "\n".join(process.output[-3000:] for process in self._processes)
                raise TimeoutError(f"the condition is still false after {timeout_s} s\n{logs}")
            self._executor.spin_once(timeout_sec=min(remaining_s, 0.05))
        return value

    def spin_for(self, duration_s: float) -> None:
        """Spin for `duration_s`. This is for benchmarks; tests use `wait_until`."""
        deadline_s = time.monotonic() + duration_s
        while (remaining_s := deadline_s - time.monotonic()) > 0:
            self._executor.spin_once(timeout_sec=remaining_s)

    def wait_for_exit(self, process: Process, timeout_s: float = 120) -> int:
        """Spin until `process` exits, and return its exit code."""
        self.wait_until(lambda: process.poll() is not None, timeout_s)
        return process.returncode

    def wait_for_output(self, process: Process, text: str) -> None:
        """Spin until the output of `process` contains `text`."""
        self.wait_until(lambda: text in process.output)

    def collect_messages(self, msg_type: Any, topic: str, depth: int = 500) -> list[Any]:
        """Subscribe to `topic`, and return the list to which its messages are appended."""
        messages: list[Any] = []
        self.node.create_subscription(
            msg_type, topic, lambda message: messages.append(message), depth
        )
        return messages

    def wait_for_next_message(self, messages: list[Any]) -> Any:
        """Return the first of the collected `messages` whose stamp is later than this call."""
        now_ns = self.node.get_clock().now().nanoseconds
        return self.wait_until(
            lambda: next((msg for msg in messages if get_stamp_ns(msg.header) > now_ns), None)
        )

    def wait_for_diagnostic(self, text: str) -> DiagnosticStatus:
        """Return the next status on /diagnostics whose message contains `text`."""
        arrays = self.collect_messages(DiagnosticArray, "/diagnostics")
        self.wait_until(lambda: arrays and text in arrays[-1].status[0].message)
        return arrays[-1].status[0]

    def wait_for_discovery(
        self, msg_type: Any = DiagnosticArray, topic: str = "/diagnostics"
    ) -> None:
        """Wait until the periodic publisher of `topic` has discovered all subscriptions so far.

        Discovery announces them in order, so a message on a new one implies the older ones.
        """
        messages: list[Any] = []
        subscription = self.node.create_subscription(msg_type, topic, messages.append, 1)
        self.wait_until(lambda: messages)
        self.node.destroy_subscription(subscription)

    def call_service(self, srv_type: Any, service: str, request: Any) -> Any:
        """Send `request` to `service`, and return the response."""
        future = self.send_request(srv_type, service, request)
        self.wait_until(future.done)
        return future.result()

    def call_trigger(self, service: str) -> Trigger.Response:
        """Call a service of type Trigger, and return the response."""
        return self.call_service(Trigger, service, Trigger.Request())

    def send_request(self, srv_type: Any, service: str, request: Any) -> Any:
        """Send `request` to `service`, and return the future of the response."""
        if service not in self._clients:
            self._clients[service] = self._connect_client(srv_type, service)
        return self._clients[service].call_async(request)

    def _connect_client(self, srv_type: Any, service: str) -> Any:
        # A server drops its response if it has not yet discovered the client. Discovery is ordered,
        # so repeat a read-only request on a newer client until a response arrives.
        client = self.node.create_client(srv_type, service)
        node_name = service.rpartition("/")[0]
        ping_client = self.node.create_client(ListParameters, f"{node_name}/list_parameters")
        self.wait_until(lambda: client.service_is_ready() and ping_client.service_is_ready())
        futures: list[Any] = []

        def ping_server() -> bool:
            if any(future.done() for future in futures):
                return True
            futures.append(ping_client.call_async(ListParameters.Request()))
            return False

        self.wait_until(ping_server)
        self.node.destroy_client(ping_client)
        return client

    def get_parameters(self, node_name: str, *names: str) -> list[Any]:
        """Return the ParameterValue of each of `names`."""
        request = GetParameters.Request(names=list(names))
        return self.call_service(GetParameters, f"{node_name}/get_parameters", request).values

    def set_parameters(self, node_name: str = "ball_detector", **values: Any) -> Any:
        """Set parameters, and return the SetParametersResult of the first."""
        parameters = [
            Parameter(name, value=value).to_parameter_msg() for name, value in values.items()
        ]
        request = SetParameters.Request(parameters=parameters)
        return self.call_service(SetParameters, f"{node_name}/set_parameters", request).results[0]


def create_image_message(frame: Any, frame_id: str = "camera") -> Any:
    """Return an Image or a CompressedImage. `frame` is its fields, or a BGR array."""
    fields = encode.to_raw_fields(frame) if isinstance(frame, np.ndarray) else frame
    msg_type = CompressedImage if hasattr(fields, "format") else Image
    message = msg_type(**{**vars(fields), "data": to_byte_array(fields.data)})
    message.header.frame_id = frame_id
    return message


class CameraFeed:
    """Publishes frames, one at a time or on a timer."""

    def __init__(
        self,
        ros_harness: RosHarness,
        topic: str = "image",
        msg_type: Any = Image,
        is_reliable: bool = True,
    ) -> None:
        reliability = ReliabilityPolicy.RELIABLE if is_reliable else ReliabilityPolicy.BEST_EFFORT
        qos = QoSProfile(depth=10, reliability=reliability)
        self._node = ros_harness.node
        self.publisher = self._node.create_publisher(msg_type, topic, qos)
        self._timer = None
        self._messages: Iterator[Any] = iter(())

    def publish(self, message: Any) -> Any:
        """Stamp and publish `message`, and return a copy of its header."""
        message.header.stamp = self._node.get_clock().now().to_msg()
        self.publisher.publish(message)
        return copy.deepcopy(message.header)

    def play(self, frames: Iterable[Any], rate: float = 15, frame_id: str = "camera") -> CameraFeed:
        """Publish `frames` (fields or BGR arrays) in a loop while the harness spins.

        `rate` is in Hz. It is ignored if the feed is already playing.
        """
        messages = [create_image_message(frame, frame_id) for frame in frames]
        self._messages = itertools.cycle(messages)
        if self._timer is None:
            self._timer = self._node.create_timer(
                1 / rate, lambda: self.publish(next(self._messages))
            )
        return self

    def pause(self) -> None:
        """Stop the timer."""
        if self._timer:
            self._node.destroy_timer(self._timer)
            self._timer = None

    def close(self) -> None:
        """Stop the timer and destroy the publisher."""
        self.pause()
        self._node.destroy_publisher(self.publisher)
