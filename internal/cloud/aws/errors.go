package aws

import (
	"errors"
	"fmt"
	"strings"

	"github.com/aws/smithy-go"

	"github.com/berth-scheduler/berth/internal/cloud"
)

var faults = map[string]cloud.Fault{
	"RequestLimitExceeded": cloud.Throttled,
	"Throttling":           cloud.Throttled,
	"ThrottlingException":  cloud.Throttled,

	"InvalidNetworkInterfaceID.NotFound": cloud.NotFound,
	"InvalidAttachmentID.NotFound":       cloud.NotFound,
	"InvalidAssociationID.NotFound":      cloud.NotFound,
	"InvalidVolume.NotFound":             cloud.NotFound,

	"InvalidParameter":                        cloud.Invalid,
	"InvalidParameterValue":                   cloud.Invalid,
	"InvalidParameterCombination":             cloud.Invalid,
	"InvalidGroup.NotFound":                   cloud.Invalid,
	"InvalidGroupId.Malformed":                cloud.Invalid,
	"InvalidSecurityGroupID.NotFound":         cloud.Invalid,
	"InvalidSecurityGroupId.Malformed":        cloud.Invalid,
	"InvalidSubnetID.NotFound":                cloud.Invalid,
	"InvalidInstanceType":                     cloud.Invalid,
	"InvalidVolumeID.Malformed":               cloud.Invalid,
	"SecurityGroupsPerInterfaceLimitExceeded": cloud.Invalid,

	"UnauthorizedOperation": cloud.Forbidden,
	"OperationNotPermitted": cloud.Forbidden,

	"IdempotentParameterMismatch":   cloud.TokenReused,
	"InvalidIPAddress.InUse":        cloud.AddressTaken,
	"AttachmentLimitExceeded":       cloud.InstanceFull,
	"InvalidNetworkInterface.InUse": cloud.InUse,
}

// wordedFaults are those that EC2 tells from other invalid requests only in its message.
var wordedFaults = []struct {
	words string
	fault cloud.Fault
}{
	{"device index", cloud.PlaceTaken},
	{"vlan", cloud.PlaceTaken},
	{"currently in use", cloud.InUse},
	{"address is already in use", cloud.AddressTaken},
	{"reserved address range", cloud.AddressTaken},
}

// translate turns the SDK's error into a *cloud.Error, without the request's ID.
func translate(err error) error {
	answer, answered := errors.AsType[smithy.APIError](err)
	if !answered {
		return err
	}
	fault := faults[answer.ErrorCode()]
	for _, worded := range wordedFaults {
		if fault == cloud.Invalid && strings.Contains(strings.ToLower(answer.ErrorMessage()), worded.words) {
			fault = worded.fault
		}
	}
	if strings.Contains(strings.ToLower(answer.ErrorCode()), "vlan") {
		fault = cloud.PlaceTaken
	}
	call, message := "the call", answer.ErrorMessage()
	if operation, ok := errors.AsType[*smithy.OperationError](err); ok {
		call = operation.Operation()
	}
	if answer.ErrorCode() == "UnauthorizedOperation" { // Its own message is long, and differs each time.
		message = "allow ec2:" + call + " in the servers' IAM policy"
	}
	return &cloud.Error{Fault: fault, Message: fmt.Sprintf("EC2 refused %s: %s: %s", call, answer.ErrorCode(), message)}
}
