"""An ensemble of networks that forecasts each asset relative to the others of its date."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import torch
from scipy.special import log_ndtr
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor, nn

from gfbacktest.errors import UserError
from gfbacktest.learning.fitting.job import derive_seed
from gfbacktest.learning.fitting.panel import sample_row_indices
from gfbacktest.learning.fitting.scaling import Scaler
from gfbacktest.learning.fitting.task import RowMetadata, Task
from gfbacktest.nets.architectures import build_cross_sectional_network
from gfbacktest.nets.correlation import Correlation
from gfbacktest.nets.date_batches import DateBatches, compute_date_slices
from gfbacktest.nets.inspection import describe_factors, describe_importance
from gfbacktest.nets.member import StackMember
from gfbacktest.nets.regressor import NetworkEstimator
from gfbacktest.nets.trainer import PausedTrainers, train_members

TAIL_QUANTILE, TAIL_STANDARD_SCORE = 0.999, 6
MAX_STANDARD_SCORE = 8  # standardised features are clipped here
IC_PRIOR_STD = 0.03  # of a half-normal prior on the out-of-sample IC
CALIBRATION_DATES = 756  # the number of recent dates that determine the scale of the forecasts
INSPECTED_DATES, INSPECTION_STRIDE = 12, 19  # the stride is coprime to a week of 5 or 7 dates
VALIDATION_OPTIONS = {"dtype": [np.float32, np.float64], "ensure_all_finite": False}


class CrossSectionalRegressor(NetworkEstimator):
    """Trains networks to maximise their correlation with the label across the assets of each date.

    Each network has an output per horizon. The forecast is the mean of all outputs, each
    standardised by date, in the label's units: it is scaled by the label's dispersion and by the IC
    that earlier fits had on later dates. Missing features and labels are allowed, and features are
    standardised by the first fit's rows.

    Args:
        network: A module with an output per horizon, or a function that builds one from the number
            of features. The function's other arguments are parameters of this regressor too, except
            `outputs`, which is given the number of horizons.
        horizons: The horizons to learn, as multiples of the label's.
        ensemble_size: The number of networks.
        epochs: The number of epochs of the first fit. Each draws as many dates as there are.
        update_epochs: The number of epochs of a later fit. Each draws, from all dates, as many as
            are new since the previous fit.
        learning_rate: Adam's learning rate. Forecasts use a moving average of the weights.
        weight_decay: Decoupled, as in AdamW.
        batch_size: Rows in a step, rounded to whole dates. By default four dates.
        window: The number of recent dates that a fit draws from, which bounds its cost.
        warm_start: Continue from the previous fit, whose dates must precede the new ones.
        random_state: The seed of the initial weights and of the batches.

    Example:
        >>> from gfbacktest.nets import CrossSectionalRegressor
        >>> model = gf.Learned(
        ...     CrossSectionalRegressor(),
        ...     features=gf.compute_ohlcv_features,
        ...     pooled=True,
        ...     label="relative",
        ...     warm_start=True,
        ... )
    """

    last_date_: int

    def __init__(
        self,
        network: nn.Module | Callable[..., nn.Module] = build_cross_sectional_network,
        horizons: Sequence[int] = (1, 2, 5),
        ensemble_size: int = 1,
        epochs: int = 6,
        update_epochs: int = 16,
        learning_rate: float = 2e-3,
        weight_decay: float = 0.3,
        batch_size: int | None = None,
        window: int = 5040,
        warm_start: bool = False,
        random_state: Any = None,
    ) -> None:
        self.network = network
        self.horizons = horizons
        self.ensemble_size = ensemble_size
        self.epochs = epochs
        self.update_epochs = update_epochs
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.batch_size = batch_size
        self.window = window
        self.warm_start = warm_start
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any,
        rows: RowMetadata | None = None,
        device: str = "cpu",
        progress: Callable[[int, int], None] | None = None,
        columns: Sequence[str] = (),
        asset_names: Sequence[str] = (),
    ) -> Self:
        """Train on all rows, in order of date. `columns` and `asset_names` label the details."""
        is_first = not (self.warm_start and hasattr(self, "members_"))
        x, y = validate_data(self, X, reset=is_first, **VALIDATION_OPTIONS), np.asarray(y, float)
        rows = rows or RowMetadata.from_row_count(len(x))
        if y.shape != (len(x),) or len(rows.dates) != len(x):
            raise UserError(f"X has {len(x)} rows; y and rows must have one value for each.")
        if is_first:
            self._initialize(x)
        elif rows.dates[-1] < self.last_date_:
            raise UserError("With warm_start=True, rows cannot end before the previous fit's did.")
        start = rows.dates.searchsorted(rows.dates[-1] - self.window, "right")
        x, y, rows = x[start:], np.where(np.isfinite(y), y, np.nan)[start:], rows[start:]
        date_slices = compute_date_slices(rows)
        new_dates = [date for date in date_slices if rows.dates[date.start] > self.last_date_]
        if not new_dates:
            return self
        if not is_first:
            self._record_ics(x, y, new_dates)
        task = Task(x, y, x[:0], y[:0], x[:0], rows_train=rows)
        self._train(task, len(new_dates), device, progress)
        self.last_date_ = int(rows.dates[-1])
        recent_dates = date_slices[-CALIBRATION_DATES:]
        self._calibrate([y[date] for date in recent_dates], rows.horizon)
        sample = [x[date] for date in recent_dates[::-INSPECTION_STRIDE][:INSPECTED_DATES]]
        assets = rows.assets[date_slices[-1]]
        names = [asset_names[asset] if asset_names else str(asset) for asset in assets]
        self._inspect(sample, columns, names)
        return self

    def predict(self, X: Any, rows: RowMetadata | None = None) -> np.ndarray:
        """Forecast whole dates, each from its own rows. Without `rows`, `X` is a single date."""
        check_is_fitted(self, "members_")
        x = validate_data(self, X, reset=False, **VALIDATION_OPTIONS)
        date_slices = compute_date_slices(rows) if rows else [slice(None)]
        return self.scale_ * np.concatenate([self._predict_scores(x[date]) for date in date_slices])

    def _initialize(self, x: np.ndarray) -> None:
        names = "ensemble_size", "epochs", "update_epochs", "window"
        counts = *(getattr(self, name) for name in names), *(self.horizons or [0])
        if not all(isinstance(count, int | np.integer) and count >= 1 for count in counts):
            raise UserError(f"horizons, {', '.join(names)} take integers above 0.")
        if not (self.learning_rate > 0 and (self.batch_size or 1) > 0):
            raise UserError("learning_rate and batch_size must be above zero.")
        self.seed_, self.last_date_, self.ics_ = self._draw_seed(), -1, list[float]()
        sample = x[sample_row_indices(len(x))]
        sample = np.where(np.isfinite(sample), sample, np.nan)
        scaler = Scaler.from_training_data(sample)
        # A sparse or heavy-tailed feature is scaled by its tail, so that its tail is not clipped.
        tails = np.quantile(np.abs(scaler.transform(sample)), TAIL_QUANTILE, axis=0)
        scales = scaler.deviation * np.maximum(tails / TAIL_STANDARD_SCORE, 1)
        self.mean_ = torch.tensor(scaler.mean, dtype=torch.float32)
        self.inverse_std_ = torch.tensor(1 / scales, dtype=torch.float32)
        outputs = {"outputs": len(self.horizons)} if "outputs" in self._get_builder_params() else {}
        settings = self.learning_rate, self.weight_decay, self.batch_size
        self.members_ = [
            StackMember(self._build_network(x.shape[1], seed, **outputs), *settings, 0, seed=seed)
            for seed in (derive_seed(self.seed_, index) for index in range(self.ensemble_size))
        ]

    def _train(
        self, task: Task, date_count: int, device: str, progress: Callable[[int, int], None] | None
    ) -> None:
        mean, inverse_std = self.mean_.to(device), self.inverse_std_.to(device)
        data = DateBatches(
            task,
            Correlation(tuple(self.horizons)),
            device,
            lambda x: _standardise(x, mean, inverse_std),
            date_count,
            self.seed_,
        )
        first_epoch, paused = self.members_[0].epoch, PausedTrainers()
        epoch_count = self.update_epochs if first_epoch else self.epochs
        for member in self.members_:
            member.epochs = first_epoch + epoch_count
        for epoch in range(1, epoch_count + 1):
            train_members(self.members_, data, first_epoch + epoch, paused)
            if progress:
                progress(epoch, epoch_count)
        if any(member.best_epoch < member.epochs for member in self.members_):
            raise UserError("Training diverged: lower learning_rate.")
        for member in self.members_:
            member.restore_best()

    def _compute_scores(self, features: Tensor) -> Tensor:
        """Average the outputs for one date's standardised features, each as a z-score."""
        networks = (member.network for member in self.members_)
        outputs = torch.cat([net(features).reshape(len(features), -1) for net in networks], 1)
        centred = outputs - outputs.mean(0)
        return (centred * (centred.square().mean(0) + 1e-10).rsqrt()).mean(1)

    def _scale_features(self, x: np.ndarray) -> Tensor:
        return _standardise(torch.tensor(x, dtype=torch.float32), self.mean_, self.inverse_std_)

    def _predict_scores(self, x: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            return self._compute_scores(self._scale_features(x)).double().numpy()

    def _record_ics(self, x: np.ndarray, y: np.ndarray, dates: list[slice]) -> None:
        """On dates not yet trained on, record the correlation of scores and labels."""
        for date in dates[-CALIBRATION_DATES:]:
            has_label = ~np.isnan(y[date])
            labels, scores = y[date][has_label], self._predict_scores(x[date])[has_label]
            if len(labels) > 1 and labels.std() * scores.std() > 0:
                self.ics_.append(float(np.corrcoef(labels, scores)[0, 1]))
        del self.ics_[:-CALIBRATION_DATES]

    def _calibrate(self, labels_by_date: list[np.ndarray], horizon: int) -> None:
        """Set the scale to the label's dispersion times the posterior mean of the IC."""
        precision, weighted_sum = IC_PRIOR_STD**-2, 0.0
        if len(self.ics_) >= 20:
            date_precision = 1 / (horizon * float(np.var(self.ics_)) + 1e-6)
            precision += date_precision * len(self.ics_)
            weighted_sum = date_precision * sum(self.ics_)
        z = weighted_sum / precision**0.5
        inverse_mills_ratio = math.exp(-(z**2) / 2 - log_ndtr(z)) / math.sqrt(2 * math.pi)
        self.expected_ic_ = (z + inverse_mills_ratio) / precision**0.5
        dispersions = [np.nanstd(labels) for labels in labels_by_date if np.isfinite(labels).any()]
        self.scale_ = self.expected_ic_ * float(np.mean(dispersions or [0]))

    def _inspect(self, sample: list[np.ndarray], columns: Sequence[str], assets: list[str]) -> None:
        """`sample` holds the features of several dates, the last date first."""
        features = list(map(self._scale_features, sample))
        names = list(columns) or [str(index) for index in range(self.n_features_in_)]
        self.details_ = {"expected_ic": self.expected_ic_, "mean": 0.0}
        self.details_ |= describe_importance(self._compute_scores, features, names)
        self.details_ |= describe_factors(self.members_[0].network, features, names, assets)


def _standardise(x: Tensor, mean: Tensor, inverse_std: Tensor) -> Tensor:
    """Standardise and clip `x` in place. A missing value becomes 0."""
    x.sub_(mean).mul_(inverse_std).clamp_(-MAX_STANDARD_SCORE, MAX_STANDARD_SCORE)
    return x.nan_to_num_(0)
