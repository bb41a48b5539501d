"""ONNX Runtime sessions on the CPU."""

import threading
from pathlib import Path

import numpy as np
import onnxruntime

LOG_ERRORS_ONLY = 3


def create_session(graph: Path | bytes, thread_count: int) -> onnxruntime.InferenceSession:
    """Load `graph`. Threads may share the session, and each call uses `thread_count` threads."""
    onnxruntime.disable_telemetry_events()  # if it was imported before relage
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = thread_count, LOG_ERRORS_ONLY
    options.add_session_config_entry("session.force_spinning_stop", "1")  # between calls
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])


class GraphRunner:
    """A graph with a session for each thread count, which is created on first use. Thread-safe."""

    def __init__(self, file: Path) -> None:
        self.file, self._lock = file, threading.Lock()
        self._sessions: dict[int, onnxruntime.InferenceSession] = {}

    def compute_outputs(self, thread_count: int, **inputs: np.ndarray) -> dict[str, np.ndarray]:
        """Return all outputs, by name."""
        with self._lock:
            if thread_count not in self._sessions:
                self._sessions[thread_count] = create_session(self.file, thread_count)
        session = self._sessions[thread_count]
        names = [output.name for output in session.get_outputs()]
        return dict(zip(names, session.run(names, inputs), strict=True))
