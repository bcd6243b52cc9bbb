"""Shell scripts that print a device's temperature, power state and CPU load, and the parser of their output."""

import re

from edgeproof.bench.targets.target import LOAD_SAMPLE_SECONDS
from edgeproof.results.bench import Conditions

_TICKS_PER_SECOND = 100  # The unit of /proc/stat.
LINUX_SCRIPT = f"""head -n 1 /proc/stat; sleep {LOAD_SAMPLE_SECONDS}; head -n 1 /proc/stat
for zone in /sys/class/thermal/thermal_zone*; do
    read kind < $zone/type && read heat < $zone/temp && echo zone $kind $heat
done
for cluster in /sys/devices/system/cpu/cpufreq/policy*; do
    read limit < $cluster/scaling_max_freq && echo clock $limit
done; true"""
ANDROID_SCRIPT = f"""{LINUX_SCRIPT}
dumpsys battery; dumpsys power | grep mWakefulness=; dumpsys thermalservice | grep 'Thermal Status'; true"""


def _zone_temperatures(text: str) -> list[float]:
    """In °C, for the CPU's and the NPU's thermal zones. Zones that hold a threshold or a voltage are left out."""
    zones = re.findall(r"^zone ((?:cpu|nsp)\S*) (\d+)", text, re.M | re.I)
    return [int(value) / 1000 for kind, value in zones if "trip" not in kind and 5_000 < int(value) < 130_000]


def _busy_cores(text: str) -> float | None:
    """The mean number of busy cores between the script's two readings of /proc/stat."""
    busy_ticks = []
    for line in re.findall(r"^cpu +([\d ]+)", text, re.M):
        ticks = [int(count) for count in line.split()[:8]]
        idle_and_iowait = ticks[3:5]
        busy_ticks.append(sum(ticks) - sum(idle_and_iowait))
    if len(busy_ticks) != 2:
        return None
    return (busy_ticks[1] - busy_ticks[0]) / _TICKS_PER_SECOND / LOAD_SAMPLE_SECONDS


def parse_conditions(text: str) -> Conditions:
    """The temperature is that of the hottest CPU or NPU zone. If none can be read, it is the battery's."""
    battery_fields = re.findall(r"^ *(level|temperature): (-?\d+)\s*$", text, re.M)
    battery = {key: int(value) for key, value in battery_fields}
    battery_c = battery["temperature"] / 10 if "temperature" in battery else None
    supplies = re.findall(r"^ *\w+ powered: (true|false)", text, re.M)
    wakefulness = re.search(r"mWakefulness=(\w+)", text)
    thermal_status = re.search(r"Thermal Status: (\d+)", text)
    return Conditions(
        screen_on=wakefulness[1] == "Awake" if wakefulness else None,
        charging="true" in supplies if supplies else None,
        thermal_status=int(thermal_status[1]) if thermal_status else None,
        max_clocks_khz=[int(limit) for limit in re.findall(r"^clock (\d+)", text, re.M)],
        temperature_c=max(_zone_temperatures(text), default=battery_c),
        battery_percent=battery.get("level"),
        battery_c=battery_c,
        busy_cores=_busy_cores(text),
    )
