"""Maps Yahoo's symbols and time zones to the calendars of exchange_calendars."""

# Each calendar with the time zone that Yahoo reports, and its symbols' suffixes and main indices.
YAHOO_EXCHANGES = {
    "XNYS": ("America/New_York", "^GSPC ^DJI ^IXIC ^NDX ^RUT ^NYA ^SP500TR"),
    "XTSE": ("America/Toronto", ".TO .V .NE .CN ^GSPTSE"),
    "XMEX": ("America/Mexico_City", ".MX ^MXX"),
    "BVMF": ("America/Sao_Paulo", ".SA ^BVSP"),
    "XBUE": ("America/Argentina/Buenos_Aires", ".BA ^MERV"),
    "XSGO": ("America/Santiago", ".SN ^IPSA"),
    "XLON": ("Europe/London", ".L .IL ^FTSE ^FTMC"),
    "XDUB": ("Europe/Dublin", ".IR"),
    "XPAR": ("Europe/Paris", ".PA ^FCHI ^N100"),
    "XAMS": ("Europe/Amsterdam", ".AS ^AEX"),
    "XBRU": ("Europe/Brussels", ".BR ^BFX"),
    "XLIS": ("Europe/Lisbon", ".LS"),
    "XETR": ("Europe/Berlin", ".DE ^GDAXI ^STOXX50E"),
    "XSWX": ("Europe/Zurich", ".SW ^SSMI"),
    "XWBO": ("Europe/Vienna", ".VI ^ATX"),
    "XMIL": ("Europe/Rome", ".MI"),
    "XMAD": ("Europe/Madrid", ".MC ^IBEX"),
    "XSTO": ("Europe/Stockholm", ".ST ^OMX"),
    "XCSE": ("Europe/Copenhagen", ".CO"),
    "XOSL": ("Europe/Oslo", ".OL"),
    "XHEL": ("Europe/Helsinki", ".HE"),
    "XWAR": ("Europe/Warsaw", ".WA"),
    "XPRA": ("Europe/Prague", ".PR"),
    "XBUD": ("Europe/Budapest", ".BD"),
    "ASEX": ("Europe/Athens", ".AT"),
    "XIST": ("Europe/Istanbul", ".IS"),
    "XJSE": ("Africa/Johannesburg", ".JO"),
    "XTAE": ("Asia/Jerusalem", ".TA"),
    "XSAU": ("Asia/Riyadh", ".SR"),
    "XBOM": ("Asia/Kolkata", ".BO .NS ^BSESN ^NSEI"),
    "XBKK": ("Asia/Bangkok", ".BK"),
    "XIDX": ("Asia/Jakarta", ".JK ^JKSE"),
    "XKLS": ("Asia/Kuala_Lumpur", ".KL ^KLSE"),
    "XSES": ("Asia/Singapore", ".SI ^STI"),
    "XHKG": ("Asia/Hong_Kong", ".HK ^HSI"),
    "XSHG": ("Asia/Shanghai", ".SS .SZ"),
    "XTAI": ("Asia/Taipei", ".TW .TWO ^TWII"),
    "XKRX": ("Asia/Seoul", ".KS .KQ ^KS11"),
    "XTKS": ("Asia/Tokyo", ".T ^N225"),
    "XASX": ("Australia/Sydney", ".AX ^AXJO ^AORD"),
    "XNZE": ("Pacific/Auckland", ".NZ ^NZ50"),
}
_BY_ZONE = {zone: code for code, (zone, _) in YAHOO_EXCHANGES.items()}
_BY_SYMBOL = {name: code for code, (_, names) in YAHOO_EXCHANGES.items() for name in names.split()}


def get_exchange_by_zone(zone: str) -> str | None:
    """Return the main stock exchange in a time zone."""
    return _BY_ZONE.get(zone)


def get_exchange_by_symbol(symbol: str) -> str | None:
    """Return None for currencies, futures, coins and other symbols that imply no exchange."""
    name, dot, suffix = symbol.rpartition(".")
    if name:
        return _BY_SYMBOL.get(dot + suffix)
    stem, _, share_class = symbol.partition("-")  # BRK-B is a stock, and BTC-USD a coin
    return "XNYS" if stem.isalpha() and len(share_class) < 3 else _BY_SYMBOL.get(symbol)
