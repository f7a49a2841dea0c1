"""Tests of the load shedder against a simulated CPU with fair scheduling."""

from stillwatch.daemon.load_shedding import CameraLoad, LoadShedder

STEP_S = 0.25


class CpuSimulator:
    """Simulation of cameras that need `required_cores` each, under a `LoadShedder`."""

    def __init__(self, required_cores):
        self.shedder = LoadShedder()
        self.now_s = 0.0
        self.pause_count = 0
        self.required_cores = {CameraLoad(): cores for cores in required_cores}
        self.latencies_s = dict.fromkeys(self.required_cores, 0.0)

    def run(self, duration_s, cores):
        """Simulate `duration_s` with `cores` available. Return a list with True for each camera that is not paused."""
        for _ in range(round(duration_s / STEP_S)):
            active_loads = [load for load in self.required_cores if not load.is_paused]
            remaining_cpu_s = cores * STEP_S
            demands_s = {load: self.required_cores[load] * (self.latencies_s[load] + STEP_S) for load in active_loads}
            for index, load in enumerate(sorted(active_loads, key=demands_s.get)):
                cpu_s = min(demands_s[load], remaining_cpu_s / (len(active_loads) - index), STEP_S)
                remaining_cpu_s -= cpu_s
                video_s = cpu_s / self.required_cores[load]
                self.latencies_s[load] += STEP_S - video_s
                load.add_usage(cpu_s, video_s, self.latencies_s[load])
            self.now_s += STEP_S
            self.shedder.balance_loads(list(self.required_cores), self.now_s)
            for load in active_loads:
                if load.is_paused:
                    self.pause_count += 1
                    self.latencies_s[load] = 0
        return [not load.is_paused for load in self.required_cores]


def test_last_cameras_are_paused_first_and_resume_when_cpu_is_available():
    simulator = CpuSimulator([0.145] * 10)
    assert simulator.run(15, cores=1) == [True] * 6 + [False] * 4
    assert simulator.run(600, cores=2) == [True] * 10


def test_backoff_limits_retries_under_sustained_overload():
    simulator = CpuSimulator([0.15] * 10)
    assert sum(simulator.run(3600, cores=1)) in (6, 7)
    assert simulator.pause_count < 25


def test_costliest_camera_is_paused_first():
    assert CpuSimulator([0.9, 0.1, 0.1, 0.1, 0.1]).run(15, cores=1) == [False, True, True, True, True]


def test_transient_stall_pauses_no_camera():
    simulator = CpuSimulator([0.1] * 5)
    for duration_s, cores in [(10, 1), (2.5, 0.01)] * 6:
        assert all(simulator.run(duration_s, cores))


def test_saturated_thread_or_single_camera_is_not_paused():
    assert CpuSimulator([1.5, 0.1, 0.1]).run(20, cores=4) == [True] * 3
    assert CpuSimulator([0.9]).run(20, cores=0.5) == [True]
