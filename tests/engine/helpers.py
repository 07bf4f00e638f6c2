"""What the engine's tests share."""

from streamlr import Regression


def learn_model(x, y, w=None, t=None, **settings):
    """Return a new Regression with `settings` that has learned these observations."""
    model = Regression(**settings)
    model.learn(x, y, w, t)
    return model
