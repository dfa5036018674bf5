"""What `clustrax fit` does, with pandas and scikit-learn: analyst.py FILE OUT K [READ_CSV_JSON].

It is told how to read the file. With K = 0 it chooses k as the command does, from 10,000 rows.
"""

import json
import sys

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.metrics import silhouette_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

path, out, k = sys.argv[1], sys.argv[2], int(sys.argv[3])
frame = pd.read_csv(path, na_values="?", skipinitialspace=True, **json.loads(sys.argv[4]))
used = frame.drop(columns="id", errors="ignore").rename(columns=str)
numeric = list(used.select_dtypes("number"))
X = make_column_transformer(
    (make_pipeline(SimpleImputer(), StandardScaler()), numeric),
    remainder=OneHotEncoder(min_frequency=0.01, sparse_output=False),
).fit_transform(used)
if not k:
    sample = X[np.random.default_rng(0).permutation(len(X))[:10_000]]
    k = max(
        range(2, 61),
        key=lambda k: silhouette_score(
            sample, KMeans(k, random_state=0).fit_predict(sample), sample_size=5000, random_state=0
        ),
    )
labels = KMeans(k, random_state=0).fit_predict(X)
print(used[numeric].groupby(labels).mean(), np.bincount(labels))
frame.assign(cluster=labels).to_csv(out, index=False)
