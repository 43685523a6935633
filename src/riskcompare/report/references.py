"""The bibliography, and the state shared by the sentences of a methods paragraph."""

from collections.abc import Iterable

from .. import formatting as fmt
from ..results import Settings
from ..results.measure_spec import get_measure_spec
lazy from ..results.screening import ScreenSettings

_REFERENCES = {
    "agresti": 'Agresti A, Coull BA. Approximate is better than "exact" for interval estimation '
    "of binomial proportions. Am Stat 1998;52:119-126. doi:10.1080/00031305.1998.10480550",
    "austin": "Austin PC, Steyerberg EW. The Integrated Calibration Index (ICI) and related "
    "metrics for quantifying the calibration of logistic regression models. Stat Med "
    "2019;38:4051-4065. doi:10.1002/sim.8281",
    "barnard": "Barnard J, Rubin DB. Small-sample degrees of freedom with multiple imputation. "
    "Biometrika 1999;86:948-955.",
    "benjamini1995": "Benjamini Y, Hochberg Y. Controlling the false discovery rate: a practical and powerful approach "
    "to multiple testing. J R Stat Soc Series B 1995;57:289-300.",
    "benjamini2001": "Benjamini Y, Yekutieli D. The control of the false discovery rate in multiple testing under "
    "dependency. Ann Stat 2001;29:1165-1188.",
    "blanche": "Blanche P, Dartigues JF, Jacqmin-Gadda H. Estimating and comparing time-dependent "
    "areas under receiver operating characteristic curves for censored event times with competing "
    "risks. Stat Med 2013;32:5381-5397. doi:10.1002/sim.5958",
    "bonett": "Bonett DG, Price RM. Adjusted Wald confidence interval for a difference of binomial "
    "proportions based on paired data. J Educ Behav Stat 2012;37:479-488. "
    "doi:10.3102/1076998611411915",
    "cochran": "Cochran WG. The combination of estimates from different experiments. Biometrics "
    "1954;10:101-129. doi:10.2307/3001666",
    "breslow1974": "Breslow N. Covariance analysis of censored survival data. Biometrics 1974;30:89-99.",
    "cox": "Cox DR. Regression models and life-tables. J R Stat Soc Series B 1972;34:187-220.",
    "delong": "DeLong ER, DeLong DM, Clarke-Pearson DL. Comparing the areas under two or more "
    "correlated receiver operating characteristic curves: a nonparametric approach. Biometrics "
    "1988;44:837-845. doi:10.2307/2531595",
    "dey": "Dey R, Schmidt EM, Abecasis GR, Lee S. A fast and accurate algorithm to test for binary phenotypes and "
    "its application to PheWAS. Am J Hum Genet 2017;101:37-49.",
    "efron1977": "Efron B. The efficiency of Cox's likelihood function for censored data. J Am "
    "Stat Assoc 1977;72:557-565. doi:10.1080/01621459.1977.10480613",
    "efron1993": "Efron B, Tibshirani RJ. An Introduction to the Bootstrap. Chapman & Hall; 1993.",
    "fine1999": "Fine JP, Gray RJ. A proportional hazards model for the subdistribution of a competing risk. "
    "J Am Stat Assoc 1999;94:496-509. doi:10.1080/01621459.1999.10474144",
    "gerds": "Gerds TA, Schumacher M. Consistent estimation of the expected Brier score in general "
    "survival models with right-censored event times. Biom J 2006;48:1029-1040. "
    "doi:10.1002/bimj.200610301",
    "harrell1996": "Harrell FE Jr, Lee KL, Mark DB. Multivariable prognostic models: issues in "
    "developing models, evaluating assumptions and adequacy, and measuring and reducing errors. "
    "Stat Med 1996;15:361-387. "
    "doi:10.1002/(SICI)1097-0258(19960229)15:4<361::AID-SIM168>3.0.CO;2-4",
    "higgins2002": "Higgins JPT, Thompson SG. Quantifying heterogeneity in a meta-analysis. Stat "
    "Med 2002;21:1539-1558. doi:10.1002/sim.1186",
    "higgins2009": "Higgins JPT, Thompson SG, Spiegelhalter DJ. A re-evaluation of random-effects "
    "meta-analysis. J R Stat Soc Series A 2009;172:137-159. "
    "doi:10.1111/j.1467-985X.2008.00552.x",
    "holm": "Holm S. A simple sequentially rejective multiple test procedure. Scand J Stat 1979;6:65-70.",
    "knapp": "Knapp G, Hartung J. Improved tests for a random effects meta-regression with a "
    "single covariate. Stat Med 2003;22:2693-2710. doi:10.1002/sim.1482",
    "korn": "Korn EL, Graubard BI. Analysis of Health Surveys. Wiley; 1999.",
    "li": "Li KH, Meng XL, Raghunathan TE, Rubin DB. Significance levels from repeated p-values "
    "with multiply-imputed data. Stat Sin 1991;1:65-92.",
    "ozenne": "Ozenne B, Sorensen AL, Scheike T, Torp-Pedersen C, Gerds TA. riskRegression: "
    "predicting the risk of an event using Cox regression models. R J 2017;9:440-460. "
    "doi:10.32614/RJ-2017-062",
    "pepe": "Pepe MS, Kerr KF, Longton G, Wang Z. Testing for improvement in prediction model "
    "performance. Stat Med 2013;32:1467-1482. doi:10.1002/sim.5727",
    "rao": "Rao JNK, Wu CFJ. Resampling inference with complex survey data. J Am Stat Assoc 1988;83:231-241.",
    "steyerberg2016": "Steyerberg EW, Harrell FE Jr. Prediction models need appropriate internal, internal-external, "
    "and external validation. J Clin Epidemiol 2016;69:245-247. doi:10.1016/j.jclinepi.2015.04.005",
    "rubin": "Rubin DB. Multiple Imputation for Nonresponse in Surveys. Wiley; 1987.",
    "wolbers": "Wolbers M, Koller MT, Witteman JC, Steyerberg EW. Prognostic models with competing "
    "risks: methods and application to coronary risk prediction. Epidemiology 2009;20:555-561. "
    "doi:10.1097/EDE.0b013e3181a39056",
    "zou2005": "Zou H, Hastie T. Regularization and variable selection via the elastic net. J R Stat Soc Series B "
    "2005;67:301-320. doi:10.1111/j.1467-9868.2005.00503.x",
    "zou": "Zou GY, Donner A. Construction of confidence limits about effect measures: a general approach. Stat Med "
    "2008;27:1693-1702. doi:10.1002/sim.3095",
}


def _check_noun(name: str, value: object, example: str) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a non-empty string, e.g. {example!r}; got {value!r}.")
    if not value.strip():
        raise ValueError(f"{name} must be a non-empty string, e.g. {example!r}; got {value!r}.")
    return value.strip()


class ParagraphWriter:
    """State of one paragraph: the user's nouns, the citations, and whether a seed was reported."""

    def __init__(self, time_unit: object, subjects: object) -> None:
        self.time_unit = None if time_unit is None else _check_noun("time_unit", time_unit, "years")
        self.subjects = _check_noun("subjects", subjects, "patients")
        self._numbers: dict[str, int] = {}  # by reference, in order of first citation
        self._has_seed = False

    def cite(self, key: str) -> str:
        return self._get_number(_REFERENCES[key])

    def cite_measure(self, name: str) -> str:
        return self._get_number(get_measure_spec(name).citation)

    def _get_number(self, reference: str) -> str:
        return f"[{self._numbers.setdefault(reference, len(self._numbers) + 1)}]"

    def format_seed(self, seed: int) -> str:
        """Format `seed`, and record that the paragraph needs the reproducibility clause."""
        self._has_seed = True
        return f"seed {seed}"

    def build_paragraph(self, sentences: Iterable[str], settings: Settings | ScreenSettings) -> fmt.Text:
        """Join the distinct `sentences`, the software versions and the references."""
        unique_sentences = [*dict.fromkeys(map(fmt.capitalize_first, sentences))]
        software = f"Analyses used riskcompare {settings.version} for Python"
        if settings.numpy_version:
            software += f", with numpy {settings.numpy_version}"
        if self._has_seed:
            software += "; a seed gives the same resamples only on the same version of numpy"
        references = "\n".join(f"[{number}] {reference}" for reference, number in self._numbers.items())
        return fmt.Text(f"{' '.join(unique_sentences)} {software}.\n\nReferences\n{references}")
