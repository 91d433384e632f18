"""All operations, as one person."""

from handrail._operations.approving import Approving
from handrail._operations.attending import Attending
from handrail._operations.auditing import Auditing
from handrail._operations.evaluating import Evaluating
from handrail._operations.forecasting import Forecasting
from handrail._operations.keeping import Keeping
from handrail._operations.measuring import Measuring
from handrail._operations.reconciling import Reconciling
from handrail._operations.releasing import Releasing
from handrail._operations.starting import Starting
from handrail._operations.steering import Steering
from handrail._operations.tenancy import Tenancy
from handrail._operations.tokens import Tokens


class Operator(
    Starting,
    Steering,
    Approving,
    Reconciling,
    Attending,
    Auditing,
    Keeping,
    Tenancy,
    Tokens,
    Measuring,
    Releasing,
    Evaluating,
    Forecasting,
):
    """Everything that the CLI can do, from Python. Get one from `App.operator`."""
