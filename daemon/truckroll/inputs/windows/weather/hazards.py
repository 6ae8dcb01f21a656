"""Which alerts tell of harm to outside plant. A hazard that is not known to be harmless counts."""

import re

from truckroll.settings.sources import WeatherSettings

_CATEGORIES = {"met", "geo", "fire"}

_HARMLESS_VTEC = {
    *("FG", "MF", "ZF", "SM", "MS", "AS", "DU", "AF", "MH"),  # fog, smoke, stagnant air, dust, ash
    *("HT", "EH", "XH", "FR", "FZ", "HZ", "CW", "EC", "WC"),  # heat and cold
    *("SC", "SW", "RB", "SI", "SE", "SU", "RP", "BH", "LO", "UP", "BW", "LW"),  # boats and beaches
    "FW",  # weather in which a fire could start
}
# MeteoAlarm: fog, heat, cold, risk of fire, avalanches, the sea, drought.
_HARMLESS_AWARENESS = {"4", "5", "6", "8", "9", "14", "15"}
_HARMLESS_DWD = {"FOG", "FROST", "HEAT", "UV", "SLIPPERINESS", "TEST"}
_HARMLESS_WORDS = re.compile(
    r"""\b(tests?|exercise|outlook|special\ (weather|air)|short\ term\ forecast|weather$
    |fog|smog|smoke|haze|visibility|air\ (quality|stagnation|pollution)|ozone|pollen|uv|blowing\ dust|dust\ advisory
    |heat|heatwave|hot|cold|frost|freeze|chill|temperatures?|drought|humidity|red\ flag|fire\ (weather|danger|risk)
    |small\ craft|marine\ weather|seas|surf|rip\ current|beach|low\ water|freezing\ spray|(brisk|lake)\ wind|avalanches?
    |brouillard|canicule|chaleur|froid|gel|qualité\ de\ l.air|nebel|hitze|glätte|nieblas?|calor|fr[ií]o|heladas?
    |temperaturas?|nevoeiro|geada|umidade|nebbia|caldo|mist|hitte)\b""",
    re.VERBOSE | re.IGNORECASE,
)
_HARMFUL_WORDS = re.compile(r"storm|severe weather|winter weather|flood|freezing rain|squall", re.IGNORECASE)


def harms_plant(
    title: str, categories: list[str], codes: dict[str, list[str]], phenomenon: str | None, settings: WeatherSettings
) -> bool:
    """The agency's own code decides where there is one, since it is the same in every language."""
    for words, verdict in ((settings.ignore, False), (settings.also, True)):
        if any(word.casefold() in title.casefold() for word in words):
            return verdict
    if categories and _CATEGORIES.isdisjoint(map(str.lower, categories)):
        return False
    if phenomenon:
        return phenomenon not in _HARMLESS_VTEC
    if any(level.startswith("1") for level in codes.get("awareness_level", ())):  # green
        return False
    if kinds := codes.get("awareness_type"):
        return any(kind.partition(";")[0].strip() not in _HARMLESS_AWARENESS for kind in kinds)
    if groups := codes.get("GROUP"):
        return not _HARMLESS_DWD.issuperset(groups)
    return not _HARMLESS_WORDS.search(title) or bool(_HARMFUL_WORDS.search(title) and "test" not in title.lower())
