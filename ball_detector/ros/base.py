"""The base class of the nodes: validated parameters, QoS overrides and steady timers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Generic, TypeVar

from rcl_interfaces.msg import (
    FloatingPointRange,
    IntegerRange,
    ParameterDescriptor,
    SetParametersResult,
)
from rclpy.callback_groups import CallbackGroup
from rclpy.clock import Clock, ClockType
from rclpy.exceptions import ParameterException
from rclpy.node import Node
from rclpy.parameter import Parameter
from rclpy.publisher import Publisher, PublisherEventCallbacks  # its module changed after Humble
from rclpy.qos import QoSPolicyKind, QoSProfile
from rclpy.qos_overriding_options import QoSOverridingOptions
from rclpy.subscription import Subscription
from rclpy.timer import Timer

from ball_detector.errors import BallDetectorError
from ball_detector.parameter_spec import ParameterSpec, get_parameter_specs
from ball_detector.ros.parameters import LAUNCH_PREFIX

Config = TypeVar("Config", bound=Any)
_QOS_PREFIX = "qos_overrides."
_RCLPY_PARAMETERS = ("use_sim_time", "start_type_description_service")


class BaseNode(Node, Generic[Config]):
    """A node whose validated parameters are in the frozen dataclass `config`."""

    exit_code: int | None = None  # setting this ends the process
    interrupt_exit_code = 0
    interrupt_message = ""  # is printed if the node is interrupted
    # A node that writes files rejects an unknown parameter, since it might replace the wrong file.
    writes_files = False

    def __init__(self, name: str, config_type: type[Config], *, is_read_only: bool = False) -> None:
        super().__init__(name, automatically_declare_parameters_from_overrides=True)
        self._specs = get_parameter_specs(config_type)
        self._steady_clock = Clock(clock_type=ClockType.STEADY_TIME)
        # The overrides are validated before they are declared again, so that an invalid one gives
        # a message with a hint in place of rclpy's traceback.
        self._overrides = {
            key: parameter.value
            for key, parameter in self.get_parameters_by_prefix("").items()
            if key not in _RCLPY_PARAMETERS
        }
        for key in self._overrides:
            self.undeclare_parameter(key)
        self.config: Config = config_type(
            **{key: self._declare(spec, is_read_only) for key, spec in self._specs.items()}
        )
        for key in self._overrides:
            if key.removeprefix(LAUNCH_PREFIX) in self._specs or key.startswith(_QOS_PREFIX):
                continue
            message = f"there is no parameter {key!r}; there are {', '.join(self._specs)}"
            if self.writes_files:
                raise BallDetectorError(message)
            self.get_logger().warning(message)
        self.add_on_set_parameters_callback(self._on_set_parameters)

    @property
    def full_name(self) -> str:
        """The node's name with its namespace."""
        return f"{self.get_namespace().rstrip('/')}/{self.get_name()}"

    def is_configured(self, name: str) -> bool:
        """Return whether the user set a parameter, even if only to its default."""
        return name in self._overrides or getattr(self.config, name) != self._specs[name].default

    def is_remapped(self, topic: str) -> bool:
        """Return whether the user has remapped one of the node's topics."""
        return self.resolve_topic_name(topic) != self.resolve_topic_name(topic, only_expand=True)

    def apply_config(self, config: Config, set_names: set[str]) -> None:
        """Act on new parameters before they are stored. Raise BallDetectorError to reject them."""

    def add_publisher(self, msg_type: type, topic: str, qos: QoSProfile | int) -> Publisher:
        """Create a publisher with no event handlers, which rclpy would poll before every frame."""
        no_events = PublisherEventCallbacks(use_default_callbacks=False)
        with self._apply_qos_overrides(topic, "publisher") as options:
            return self.create_publisher(msg_type, topic, qos, event_callbacks=no_events, **options)

    def add_subscription(
        self, msg_type: type, topic: str, callback: Callable[[Any], Any], qos: QoSProfile | int
    ) -> Subscription:
        """Create a subscription, with the user's QoS overrides."""
        with self._apply_qos_overrides(topic, "subscription") as options:
            return self.create_subscription(msg_type, topic, callback, qos, **options)

    def add_timer(
        self, period_s: float, callback: Callable[[], Any], group: CallbackGroup | None = None
    ) -> Timer:
        """Create a timer that does not depend on `/clock`."""
        return self.create_timer(period_s, callback, callback_group=group, clock=self._steady_clock)

    def log_info(self, message: str) -> None:
        """Log a message at the INFO level."""
        self.get_logger().info(message)

    def warn_of_unused_qos_overrides(self) -> None:
        """Log each `qos_overrides.*` parameter that matches none of the node's topics so far."""
        for name in self._overrides:
            if name.startswith(_QOS_PREFIX) and not self.has_parameter(name):
                self.get_logger().warning(
                    f"{name} matches no topic in use; write qos_overrides./FULL/TOPIC.publisher."
                    "POLICY or qos_overrides./FULL/TOPIC.subscription.POLICY",
                )

    def _declare(self, spec: ParameterSpec, is_read_only: bool) -> Any:
        value = self._overrides.get(spec.name, spec.default)
        value = spec.validate(self._overrides.get(LAUNCH_PREFIX + spec.name, value))
        ros_value = list(value) if isinstance(value, tuple) else value
        descriptor = _create_descriptor(spec, is_read_only)
        self.declare_parameter(spec.name, ros_value, descriptor, ignore_override=True)
        return value

    @contextmanager
    def _apply_qos_overrides(self, topic: str, role: str) -> Iterator[dict[str, Any]]:
        """Yield the keyword arguments that apply the user's `qos_overrides.*` for a topic.

        Only the configured policies are overridable, since rclpy would freeze the others.
        """
        prefix = f"{_QOS_PREFIX}{self.resolve_topic_name(topic)}.{role}."
        policies = [
            policy for policy in QoSPolicyKind if prefix + policy.name.lower() in self._overrides
        ]
        try:
            yield {"qos_overriding_options": QoSOverridingOptions(policies)} if policies else {}
        except (AttributeError, ParameterException, RuntimeError, TypeError, ValueError) as error:
            if not policies:
                raise
            raise BallDetectorError(f"check the parameters {prefix}*: {error}") from error

    def _on_set_parameters(self, parameters: list[Parameter]) -> SetParametersResult:
        try:
            changes = {
                parameter.name: self._specs[parameter.name].validate(parameter.value)
                for parameter in parameters
                if parameter.name in self._specs
            }
            if changes:  # declaring any other parameter calls this too
                config = replace(self.config, **changes)
                self.apply_config(config, set(changes))
                self.config = config
        except BallDetectorError as error:
            self.get_logger().warning(f"kept the old parameters: {error}")
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)


def _create_descriptor(spec: ParameterSpec, is_read_only: bool) -> ParameterDescriptor:
    descriptor = ParameterDescriptor(
        description=spec.format_description(),
        additional_constraints=spec.format_constraint(),
        dynamic_typing=bool(spec.limits or spec.accepts_array),
        read_only=is_read_only,
    )
    if spec.limits and isinstance(spec.default, int):
        low, high = map(int, spec.limits)
        descriptor.integer_range = [IntegerRange(from_value=low, to_value=high)]
    elif spec.limits:
        descriptor.floating_point_range = [
            FloatingPointRange(from_value=float(spec.limits[0]), to_value=float(spec.limits[1]))
        ]
    return descriptor
