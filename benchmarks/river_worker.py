"""The peer: what a user would write with river and a consumer group. Usage: URL."""

import json
import sys
from collections import defaultdict

import redis
from river import drift, linear_model, metrics, preprocessing

STREAM, UPDATES = "river:in", "river:updates"


class RiverModel:
    def __init__(self):
        # Two plain calls are quicker than a river Pipeline.
        self.scaler, self.line = preprocessing.StandardScaler(), linear_model.LinearRegression()
        self.r2, self.adwin, self.n = metrics.R2(), drift.ADWIN(), 0

    def learn(self, features, y):
        self.scaler.learn_one(features)
        features = self.scaler.transform_one(features)
        prediction = self.line.predict_one(features)
        self.line.learn_one(features, y)
        self.r2.update(y, prediction)
        self.adwin.update(abs(y - prediction))
        self.n += 1

    def json(self):
        slopes, intercept = list(self.line.weights.values()), self.line.intercept
        return json.dumps(
            {"n": self.n, "slopes": slopes, "intercept": intercept, "r2": self.r2.get()}
        )


def run_worker(url):
    """Consume the one stream that all models share, which is the fastest way to have many."""
    db = redis.Redis.from_url(url, protocol=2, socket_timeout=None)  # the benchmarks pause it
    models = defaultdict(RiverModel)
    db.xgroup_create(STREAM, "workers", "0", mkstream=True)
    while True:
        for _, entries in db.xreadgroup("workers", "one", {STREAM: ">"}, count=1000, block=2000):
            touched = set()
            for _, fields in entries:
                name, y = fields.pop(b"host", b"m"), float(fields.pop(b"y"))
                models[name].learn({field: float(x) for field, x in fields.items()}, y)
                touched.add(name)
            pipeline = db.pipeline(transaction=False)
            pipeline.xack(STREAM, "workers", *(entry_id for entry_id, _ in entries))
            for name in touched:
                state = models[name].json()
                pipeline.set(b"river:state:" + name, state).publish(UPDATES, state)
            pipeline.execute()


if __name__ == "__main__":
    run_worker(sys.argv[1])
