package wire

import (
	"encoding/json"
	"errors"
	"fmt"
)

// Message is one WebSocket text message. Parsers return struct values, not
// pointers.
type Message interface {
	// Type is the message's "type" key, which is not a field of the struct.
	Type() string
}

// ErrUnknownType is the cause of a [MessageError] whose type is not expected
// from that peer.
var ErrUnknownType = errors.New("unknown or unexpected message type")

// MessageError is a JSON object that is not a valid message. Input that is not
// a JSON object at all gives a plain error.
type MessageError struct {
	ReqID string // set if the object has a valid one to echo in a [ControlError]
	Err   error
}

func (e *MessageError) Error() string { return e.Err.Error() }
func (e *MessageError) Unwrap() error { return e.Err }

// Encode returns m's JSON.
func Encode(m Message) []byte {
	body, err := json.Marshal(m)
	if err != nil {
		panic(err) // messages hold only strings, integers and booleans
	}
	out := make([]byte, 0, len(`{"type":"",`)+len(m.Type())+len(body))
	out = append(out, `{"type":"`...)
	out = append(out, m.Type()...)
	out = append(out, `",`...)
	return append(out, body[1:]...)
}

// Parse reads a message that has to be a T, ignoring unknown keys. The relay
// uses it for handshakes and first messages.
func Parse[T Message](data []byte) (T, error) {
	var want T
	m, err := parseMessage(data, decoders{want.Type(): decoderOf[T]}, lenient)
	if err != nil {
		return want, err
	}
	return m.(T), nil
}

// ParseFromHost reads any message of a host's control socket, ignoring unknown
// keys.
func ParseFromHost(data []byte) (Message, error) { return parseMessage(data, fromHost, lenient) }

// ParseFromRelay reads any message that the relay sends, as strictly as the
// apps do.
func ParseFromRelay(data []byte) (Message, error) { return parseMessage(data, fromRelay, strict) }

type decoders map[string]func(object, strictness) (Message, error)

func decoderOf[T Message](o object, mode strictness) (Message, error) {
	return decodeObject[T](o, mode)
}

var fromHost = decoders{
	HostHello{}.Type():        decoderOf[HostHello],
	HostChallengeAck{}.Type(): decoderOf[HostChallengeAck],
	Pong{}.Type():             decoderOf[Pong],
	AuthRefresh{}.Type():      decoderOf[AuthRefresh],
	InviteCreate{}.Type():     decoderOf[InviteCreate],
	Install{}.Type():          decoderOf[Install],
	InstallStatus{}.Type():    decoderOf[InstallStatus],
	Confirm{}.Type():          decoderOf[Confirm],
	Revoke{}.Type():           decoderOf[Revoke],
}

var fromRelay = decoders{
	HostChallenge{}.Type():       decoderOf[HostChallenge],
	HostHelloAck{}.Type():        decoderOf[HostHelloAck],
	Ping{}.Type():                decoderOf[Ping],
	ConnOpen{}.Type():            decoderOf[ConnOpen],
	Drain{}.Type():               decoderOf[Drain],
	InviteCreated{}.Type():       decoderOf[InviteCreated],
	Installed{}.Type():           decoderOf[Installed],
	InstallStatusResult{}.Type(): decoderOf[InstallStatusResult],
	Confirmed{}.Type():           decoderOf[Confirmed],
	Revoked{}.Type():             decoderOf[Revoked],
	ControlError{}.Type():        decoderOf[ControlError],
	RelayHello{}.Type():          decoderOf[RelayHello],
	RelayMoved{}.Type():          decoderOf[RelayMoved],
}

func parseMessage(data []byte, known decoders, mode strictness) (Message, error) {
	o, err := parseObject(data)
	if err != nil {
		return nil, fmt.Errorf("message %w", err)
	}
	name, reqID := o.id("type"), o.id("reqId")
	decode, ok := known[name]
	if !ok {
		return nil, &MessageError{ReqID: reqID, Err: ErrUnknownType}
	}
	delete(o, "type")
	m, err := decode(o, mode)
	if err != nil {
		return nil, &MessageError{ReqID: reqID, Err: fmt.Errorf("%s: %w", name, err)}
	}
	return m, nil
}

// id returns the value of key if it is a valid id.
func (o object) id(key string) string {
	var s string
	if json.Unmarshal(o[key], &s) != nil || !ValidID(s) {
		return ""
	}
	return s
}
