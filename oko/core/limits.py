"""Size, depth and rate limits, well above real use. docs/limits.md describes the behaviour at each limit."""

_DAY_SECONDS = 86400

# The socket and the web port
MAX_REQUEST_BYTES = 8 << 20
MAX_REQUEST_VALUES = 50_000
MAX_REQUEST_DEPTH = 32
MAX_REQUESTS_IN_FLIGHT = 64
MAX_WAITS_IN_FLIGHT = 48  # lower, so that the connection is still read and a disconnect is detected
MAX_CONNECTIONS = 1024  # per listener; capped at a quarter of the descriptor limit
MAX_HTTP_HEAD_BYTES = 64 << 10  # a browser sends the cookies of every server on loopback
MAX_FEED_BACKLOG = 4096
MAX_FEED_CLIENTS = 512
MAX_SUBSCRIPTIONS = 1024  # per client
MAX_DEVICES = 50  # per web port, as is the next
MAX_TICKETS = 100
MAX_FAILED_PAIRINGS_PER_MINUTE = 10
MAX_LOG_BYTES = 2 << 20

# Terminals
MAX_TEXT_BYTES = 1 << 20
MAX_HELD_PER_TERMINAL = 1000
MAX_NAME_CHARACTERS = 64
MIN_ID_PREFIX_LENGTH = 4  # a shorter one may be the name of a removed agent, such as `db`
MAX_KEYS_PER_REQUEST = 200
MAX_COMMAND_CHARACTERS = 700  # the CLIs collapse a longer paste, and then do not run it
MAX_TERMINAL_DIMENSION = 1000
MAX_SCROLLBACK_LINES = 3000
MAX_TERMINAL_STREAMS = 16  # per websocket or link
MAX_PENDING_INPUT_BYTES = 2 << 20  # per terminal stream
MAX_CHANNEL_MESSAGE_BYTES = 64 << 20

# Transcripts
MAX_TRANSCRIPT_LINE_BYTES = 256 << 20
MAX_DECOMPRESSED_BYTES = 2 << 30
MAX_TIMER_SECONDS = 3660.0  # a timer further ahead is no evidence that the current work continues
MAX_RECORD_VALUES = 1_000_000
MAX_ARGUMENT_DEPTH = 100
MAX_DIRECTORY_DEPTH = 8
MAX_MESSAGES_REPLY_BYTES = 256 << 20
MAX_PAGE_ENTRIES = 500
MAX_SEARCH_CHARACTERS = 1000
MAX_SEARCH_MATCHES = 100_000

# Registers
MAX_NOTE_CHARACTERS = 100_000
MAX_BLOCKER_CHARACTERS = 2000
MAX_RULING_CHARACTERS = 20_000
MAX_RULE_CHARACTERS = 20_000
MAX_ACTIVE_RULINGS = 1000
MAX_COMPILER_OUTPUT_BYTES = 64 << 20

# Work items
MAX_PROJECT_FILE_BYTES = 1 << 20
MAX_COMMAND_LOG_BYTES = 256 << 20
MAX_DIFF_CHARACTERS = 16 << 20
MAX_ATTEMPTS = 32

# Hosts
MAX_HOSTS = 100
MAX_HOST_VALUE_CHARACTERS = 255  # a destination, a command's path, or an identifier from a host
MAX_BANNER_BYTES = 1 << 20
MAX_LINK_FRAME_BYTES = 32 << 20
MAX_LINK_VALUES = 250_000
MAX_LINK_DEPTH = 128
MAX_ROWS_PER_FRAME = 200
MAX_HOST_ROWS = 5000  # of each kind, as is the next
MAX_HOST_ROW_BYTES = 16 << 20
MAX_HOST_READS = 36
MAX_HOST_ACTS = 24
MAX_PEER_MESSAGE_BYTES = 64 << 10  # from an executor on a host to its supervisor
MAX_WAITING_PEER_MESSAGES = 100  # on a host, for one supervisor
MAX_HOST_MESSAGES_PER_MINUTE = 60  # and work reports, from all the executors on one host

# Attention, the model and hooks
MAX_SNOOZE_SECONDS = 30 * _DAY_SECONDS
MAX_DUE_SECONDS = 366 * _DAY_SECONDS
MAX_MODEL_RESPONSE_BYTES = 4 << 20
MAX_MODEL_TIMEOUT_SECONDS = 600.0
MAX_HOOK_INPUT_BYTES = 8 << 20
