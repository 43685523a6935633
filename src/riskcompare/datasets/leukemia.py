"""The leukaemia data of the tutorial by Li et al."""

lazy from importlib.resources import files

lazy import pandas as pd


def load_leukemia() -> pd.DataFrame:
    """Fifty patients with acute lymphoblastic leukaemia, a textbook table.

    It is the example of Li Tongyang, Lin Zhuochen, Ge Qi, Chen Wen and Zhang Jinxin,
    "两种比较模型预测效果的评价指标及其R实现", unaltered from the copy that circulates in R
    teaching material. Their printed cut-off and table differ from this copy's by one patient:
    they come out as printed if the white cell count of 62.2 is 62.5, so the authors' copy
    probably differs there.

    Returns
    -------
    pandas.DataFrame
        ``wbc`` (white cells, 1000/mm³), ``nodes`` (node infiltration grade), ``consolidation``
        (1 if given that therapy) and ``died`` (1 if within a year).

    Examples
    --------
    >>> import riskcompare as rc
    >>> int(rc.datasets.load_leukemia()["died"].sum())
    30
    """
    with files(__package__).joinpath("leukemia.csv").open("rb") as file:
        return pd.read_csv(file)
