"""A device's temperature, power and load, as its shell can read them."""

import re

from edgeproof.bench.targets.target import LOAD_SAMPLE_SECONDS
from edgeproof.results.bench import Conditions

LINUX_SCRIPT = f"""head -n 1 /proc/stat; sleep {LOAD_SAMPLE_SECONDS}; head -n 1 /proc/stat
for zone in /sys/class/thermal/thermal_zone*; do
    read kind < $zone/type && read heat < $zone/temp && echo zone $kind $heat
done
for cluster in /sys/devices/system/cpu/cpufreq/policy*; do
    read limit < $cluster/scaling_max_freq && echo clock $limit
done; true"""
ANDROID_SCRIPT = f"""{LINUX_SCRIPT}
dumpsys battery; dumpsys power | grep mWakefulness=; dumpsys thermalservice | grep 'Thermal Status'; true"""


def parse_conditions(text: str) -> Conditions:
    """The temperature is the hottest CPU or NPU zone's, or the battery's where those cannot be read."""
    battery = {
        key: int(value) for key, value in re.findall(r"^ *(level|temperature): (-?\d+)\s*$", text, re.M)
    }
    battery_c = battery["temperature"] / 10 if "temperature" in battery else None
    # Some zones are thresholds or voltages, not readings.
    zones = re.findall(r"^zone ((?:cpu|nsp)\S*) (\d+)", text, re.M | re.I)
    heats = [
        int(value) / 1000 for kind, value in zones if "trip" not in kind and 5_000 < int(value) < 130_000
    ]
    ticks = [list(map(int, line.split()[:8])) for line in re.findall(r"^cpu +([\d ]+)", text, re.M)]
    busy = [sum(counts) - sum(counts[3:5]) for counts in ticks]
    supplies = re.findall(r"^ *\w+ powered: (true|false)", text, re.M)
    wakefulness = re.search(r"mWakefulness=(\w+)", text)
    thermal_status = re.search(r"Thermal Status: (\d+)", text)
    return Conditions(
        screen_on=wakefulness[1] == "Awake" if wakefulness else None,
        charging="true" in supplies if supplies else None,
        thermal_status=int(thermal_status[1]) if thermal_status else None,
        max_clocks_khz=[int(limit) for limit in re.findall(r"^clock (\d+)", text, re.M)],
        temperature_c=max(heats, default=battery_c),
        battery_percent=battery.get("level"),
        battery_c=battery_c,
        busy_cores=(busy[1] - busy[0]) / 100 / LOAD_SAMPLE_SECONDS if len(busy) == 2 else None,
    )
