package splice

import (
	"errors"
	"fmt"
)

// Close codes that this package sends by itself.
const (
	codeProtocol    = 1002
	codeNone        = 1005 // stands for a close frame without a code
	codeBadText     = 1007
	codeTooBig      = 1009
	codePeerDropped = 4408
	codeLimit       = 4429
)

var (
	// ErrClosed means that this side has closed the connection.
	ErrClosed = errors.New("websocket is closed")
	// ErrBacklog means that the peer stopped reading, and was closed with 4429.
	ErrBacklog = errors.New("websocket peer is not reading")
	// ErrTooBig is the ProtocolError for a message over the limit.
	ErrTooBig = &ProtocolError{codeTooBig, "message too big"}

	errReservedBits   = &ProtocolError{codeProtocol, "reserved bits set"}
	errReservedOpcode = &ProtocolError{codeProtocol, "reserved opcode"}
	errUnmasked       = &ProtocolError{codeProtocol, "frame not masked"}
	errLength         = &ProtocolError{codeProtocol, "malformed frame length"}
	errControlFrame   = &ProtocolError{codeProtocol, "control frame fragmented or over 125 bytes"}
	errStrayFragment  = &ProtocolError{codeProtocol, "continuation without a message"}
	errUnfinished     = &ProtocolError{codeProtocol, "new message inside a fragmented one"}
	errCloseCode      = &ProtocolError{codeProtocol, "invalid close code"}
	errBadText        = &ProtocolError{codeBadText, "text is not UTF-8"}
)

// ProtocolError is a peer's breach of RFC 6455 or of a size limit. The peer is
// sent Code and Reason.
type ProtocolError struct {
	Code   int
	Reason string
}

func (e *ProtocolError) Error() string { return "websocket: " + e.Reason }

// CloseError is the peer's close frame. Code is 1005 if it carried none.
type CloseError struct {
	Code   int
	Reason string
}

// Error leaves out Reason, which is the peer's text and does not belong in logs.
func (e *CloseError) Error() string {
	return fmt.Sprintf("websocket closed by peer with code %d", e.Code)
}

// farewell is the close frame that answers a read error.
func farewell(err error) (code int, reason string) {
	if closed, ok := errors.AsType[*CloseError](err); ok {
		return closed.Code, ""
	}
	if breach, ok := errors.AsType[*ProtocolError](err); ok {
		return breach.Code, breach.Reason
	}
	return codePeerDropped, ""
}
