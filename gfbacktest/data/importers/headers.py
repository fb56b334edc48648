"""Classifies columns by their header names, in the languages that vendors publish in."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from enum import IntEnum
from functools import cache

CURRENCY = (
    "usd|eur|gbp|gbx|jpy|chf|cad|aud|nzd|cny|rmb|hkd|sgd|inr|krw|twd|brl|mxn|zar|rub|try|pln|czk|"
    "huf|sek|nok|dkk|kr|zł|kč|rs|元|円|원"
)
UNIT_NAME = re.compile(rf"|{CURRENCY}|percent|points?|units?|shares")
SYMBOL_RANK = 3  # the highest result of `rank_ticker_name`


class ColumnRole(IntEnum):
    """What a column contains. Of a ticker's price columns, the highest role is imported."""

    UNKNOWN = 0
    OTHER = 1  # open, high, low, volume and the like
    RETURN = 2
    VALUE = 3  # may also be a ticker, as NAV is
    PRICE = 4
    CLOSE = 5
    ADJUSTED = 6


def _strip_accents(text: str) -> str:
    letters = unicodedata.normalize("NFKD", text.casefold())
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def _join_words(words: str) -> str:
    return f"(?:{'|'.join(_strip_accents(words).split())})"


_DATE = _join_words(
    """(trade|trading|effective|observation|price|nav|value|business|asof)?(dates?|day)(time)?
    date1 trade?dt timestamp time(period)? period week month dt ts datadate caldt
    data datum fecha dato dia tag päivä(määrä)? tarih tanggal ngày ημερομηνία дата (交易)?日期 日付
    年月日 날짜 일자 تاريخ التاريخ תאריך วันที่"""
)
# In order of preference, because a file may have both a symbol and a company name.
_TICKERS = [
    _join_words(
        """tickers?(symbol)? symbo?ols?(cusip|isin)? tic sym tckrsymb s?con(wind)?code símbolo
        symbole тикер (股票|证券)?代码 コード 종목코드"""
    ),
    _join_words(
        """(ts|stock|security|(sinfo)?wind)?code código ric permno isin wkn
        (security|series|asset)?id"""
    ),
    _join_words(
        """asset (financial)?instrument security stock fund slice variable name nome nombre nom
        ativo"""
    ),
]
_PRICE = _join_words(
    "prices? px prc preço precio prezzo prix preis kurs cours koers cena цена fiyat"
)
_CLOSE = _join_words(
    """close closing closelast pxlast trdprc1 clspric prccd
    settle(ment)? schluss(kurs)? zuletzt letzter
    último última dernier clôt(ure)? fermeture cierre fechamento fecho chiusura slot(koers)? laatste
    slutkurs stängning(skurs)? senaste sluttkurs lukkekurs päätös(kurssi)? viimeisin zamknięcie
    ostatnio kapan.ş şimdi terakhir penutupan закрытие закрытия закр
    收盘价? 收盤價? 收市價? 終値 종가"""
)
_VALUE = _join_words(
    """values? last nav(pershare)? netassetvalue level index(level|value)? rate yield obsvalue
    valor valeur valore wert 单位净值 基準価額"""
)
_ADJUSTED = _join_words(
    """(split|dividend|div)?adj(usted)? ajust(ado|ada|ée?)? aj bereinigt(er)? rettificat[ao]
    aggiustat[ao] aangepaste? justerad skorygowan[ae] скорр(ектированн..)?
    [前后]?复权 調整[後済]み? 수정"""
)
_RETURN = _join_words(
    """(daily|dly|monthly|total|simple)?ret(urns?)?(pct|percent)? (pct|percent)?(change|chg)(pct)?
    var variação variación rendite rendement retorno 涨跌幅"""
)
_BAR_FIELDS = {
    "open": _join_words(
        """open(ing)? opnpric prcod eröffnung(skurs)? erster ouv(erture)? apertura abertura otwarcie
        öppning(skurs)? aç.l.ş pembukaan откр(ытие)? 开盘价? 開盤價? 始値 시가"""
    ),
    "high": _join_words(
        """high(est|1)? hghpric prchd
        askhi hoch (tages)?hoch höchst(kurs)? (plus)?haut máxim[ao] massimo hoog(ste)?
        högsta najwyższy max yüksek tertinggi макс 最高价? 最高價 高値 고가"""
    ),
    "low": _join_words(
        """low(est|1)? lwpric prcld
        bidlo (tages)?tief tiefst(kurs)? (plus)?bas mínim[ao] laag(ste)? lägsta
        najniższy min düşük terendah мин 最低价? 最低價 安値 저가"""
    ),
    "volume": _join_words(
        """(total|trading|traded|share)?vol(ume|umen|ym)? sharestraded (total)?tradedquantity stücke
        volume(btc|eth) acvoluns tottrdqty ttltra?dg?(vol|qnty) cshtrd wolumen hac(im)? объём
        成交量[股手]? 出来高 거래량"""
    ),
}
_OTHER = _join_words(
    f"""{" ".join(_BAR_FIELDS.values())} bid ask dividends? turnover vwap amount trades marketcap
    shares(outstanding)? (total)?netassets openint(erest)? prev(ious)?close (stock)?splits?"""
)
_UNADJUSTED = "(?:unadj(?:usted)?|raw)"
_ANY_CLOSE = f"(?:{_PRICE}(?:de|di)?)?{_CLOSE}(?:{_PRICE}|{_VALUE})?"
_ANY_PRICE = f"(?:{_ANY_CLOSE}|{_PRICE}|{_VALUE})"
_ADJUSTED_PRICE = f"(?:(?:{_ADJUSTED}{_ANY_PRICE}?){{1,3}}|{_ANY_PRICE}{_ADJUSTED})"
_ROLE_PATTERNS = {
    ColumnRole.ADJUSTED: f"{_ADJUSTED_PRICE}(?:for.*)?|tot(?:al)?returnindex.*",
    ColumnRole.CLOSE: f"(?:{_UNADJUSTED}|dly)?{_ANY_CLOSE}|close{_UNADJUSTED}",
    ColumnRole.PRICE: f"(?:last|share|stock|market|dly)?{_PRICE}",
    ColumnRole.VALUE: _VALUE,
    ColumnRole.RETURN: _RETURN,
    ColumnRole.OTHER: f"{_ADJUSTED}?{_OTHER}{_PRICE}?",
}
_CURRENCY_SUFFIX = f"(?:(?:in|en)?(?:{_strip_accents(CURRENCY)}))?"
# Factor names in Kenneth French's and AQR's files. The second group are also tickers or words.
_UNAMBIGUOUS_FACTOR = "mktrf|rmrf|strev|ltrev"
_FACTOR = f"{_UNAMBIGUOUS_FACTOR}|smb|hml|rmw|cma|mom|umd|wml|bab|qmj"
_FIELD_AFFIX = r"adj(?:usted)?[ ._]*close|adjusted|close|open|high|low|volume"


@cache
def normalize_name(name: str) -> str:
    """Remove case, accents, punctuation and a vendor's prefix such as "4. " or "S_DQ_"."""
    return re.sub(r"^\d\. |^s_dq_|[\W_]", "", _strip_accents(name))


def has_name(names: Iterable[str], pattern: str) -> bool:
    """Whether any of `names`, once normalised, matches `pattern`."""
    return any(re.fullmatch(pattern, normalize_name(name)) for name in names)


def to_identifier(name: str) -> str:
    """Return the name under which a column is stored as a field or group, such as gics_sector."""
    return "_".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", name).lower())) or name


@cache
def classify_header(name: str) -> ColumnRole:
    for role, pattern in _ROLE_PATTERNS.items():
        if re.fullmatch(f"(?:{pattern}){_CURRENCY_SUFFIX}", normalize_name(name)):
            return role
    return ColumnRole.UNKNOWN


@cache
def parse_bar_name(name: str) -> tuple[str, bool] | None:
    """Return "open", "high", "low" or "volume" and whether `name` says adjusted, else None."""
    for field, words in _BAR_FIELDS.items():
        plain = f"(?:dly|{_PRICE}(?:de|di)?)?{words}{_PRICE}?"
        if re.fullmatch(f"{_ADJUSTED}?{plain}{_ADJUSTED}?{_CURRENCY_SUFFIX}", normalize_name(name)):
            return field, not re.fullmatch(plain + _CURRENCY_SUFFIX, normalize_name(name))
    return None


def is_date_name(name: str) -> bool:
    return bool(re.fullmatch(f"{_DATE}(?:utc|gmt)?", normalize_name(name)))


def is_unadjusted_name(name: str) -> bool:
    is_close = classify_header(name) == ColumnRole.CLOSE
    return is_close and bool(re.search(_UNADJUSTED, normalize_name(name)))


def is_delisting_return_name(name: str) -> bool:
    return bool(re.fullmatch("dlret|del(?:ist(?:ing)?)?ret(?:urn)?", normalize_name(name)))


def is_security_id_name(name: str) -> bool:
    """Whether the column is a permanent identifier. Tickers, in contrast, change and are reused."""
    pattern = "l?permno|permid|permaticker|figi|(?:sec|security|asset)id"
    return bool(re.fullmatch(pattern, normalize_name(name)))


def is_cash_return_name(name: str) -> bool:
    return bool(re.fullmatch("rf|riskfree(?:rate|return)?", normalize_name(name)))


def is_log_return_name(name: str) -> bool:
    words = _split_words(name)
    # "ln" must precede a word for returns, because Bloomberg's "BP LN Equity" means London.
    is_log = ("log" in words and len(words) > 1) or bool(re.search(r"\bln re?t", " ".join(words)))
    return is_log or any(re.fullmatch("(?:log|ln|l)(?:ret|rtn)(?:urn)?s?", word) for word in words)


def is_excess_name(name: str) -> bool:
    """Whether the name denotes returns in excess of the cash rate, such as Mkt-RF or SPY_excess."""
    words = _split_words(name)
    is_excess = any(re.fullmatch("excess.*|(?:ex|xs)ret(?:urn)?s?|retrf", word) for word in words)
    return is_excess or (len(words) > 1 and words[-1] == "rf")


def find_factor_names(names: Sequence[str]) -> set[str]:
    """Return the factors among one table's `names`. The stock CMA among stocks is not a factor."""
    factors = {name for name in names if re.fullmatch(_FACTOR, normalize_name(name))}
    is_certain = any(re.fullmatch(_UNAMBIGUOUS_FACTOR, normalize_name(name)) for name in factors)
    is_majority = 2 * len(factors) > len(names) and factors != {"CMA"}
    return factors if is_certain or is_majority else set()


def _split_words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).casefold())


@cache
def rank_ticker_name(name: str) -> int:
    """Return 3 for the header of a symbol column, 2 for a code, 1 for a name, else 0."""
    ranked = enumerate(reversed(_TICKERS), 1)
    matches = (rank for rank, pattern in ranked if re.fullmatch(pattern, normalize_name(name)))
    return max(matches, default=0)


def split_ticker_and_field(name: str) -> tuple[str, str] | None:
    """Split a name such as "SPY.Adjusted", "Close_SPY" or "('Close', 'SPY')"."""
    for pattern in (
        rf"(?P<ticker>.+?)[ ._:,'(-]+(?P<field>{_FIELD_AFFIX})",
        rf"(?P<field>{_FIELD_AFFIX})[ ._:,'(-]+(?P<ticker>.+)",
    ):
        if match := re.fullmatch(pattern, name.strip("()'"), re.IGNORECASE):
            return match["ticker"], match["field"]
    return None
